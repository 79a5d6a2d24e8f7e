# The native and the Python tests build alike under ASan and UBSan, so ccache compiles each kernel once.
if [ "$(uname -m)" = aarch64 ]; then
  sanitized_isa=neon
elif grep -qw avx2 /proc/cpuinfo; then
  sanitized_isa=avx2
else
  sanitized_isa=baseline
fi
# Checks by calls compile twice as fast as inlined ones.
sanitized_flags="-g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
sanitized_flags+=" --param=asan-instrumentation-with-call-threshold=0"
