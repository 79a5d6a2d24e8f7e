heurcache_source_flags(multiply.cpp avx512 -mamx-tile -mamx-bf16)
