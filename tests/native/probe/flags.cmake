heurcache_source_flags(bytes.cpp avx2 -mavxvnni)
heurcache_source_flags(bytes.cpp avx512 -mavx512vnni)
heurcache_source_flags(bytes.cpp neon -march=armv8.2-a+dotprod)
