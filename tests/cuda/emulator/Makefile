# Builds the emulated libcuda, libcublas and libcublasLt into $(BUILD), for the PyCUDA in $(PYCUDA).

PARTS := contexts exchange memory modules ptx streams threads
# Fortified builds refuse a longjmp to another stack, which is how fibers switch. Integer sums wrap.
CXXFLAGS := -std=c++17 -O2 -Wall -Wno-deprecated-declarations -fPIC -U_FORTIFY_SOURCE \
	-fcf-protection=none -fwrapv -isystem $(CUDA_HOME)/include

all: $(BUILD)/libcuda.so.1 $(BUILD)/libcublas.so.13 $(BUILD)/libcublasLt.so.13 $(BUILD)/bin/nvcc

$(BUILD)/libcuda.so.1: $(PARTS:%=$(BUILD)/%.o) $(BUILD)/unsupported.o
	$(CXX) -shared -Wl,-soname,libcuda.so.1 $^ -ldl -o $@

$(BUILD)/libcublas.so.13 $(BUILD)/libcublasLt.so.13: $(BUILD)/lib%.so.13: $(BUILD)/%.o $(BUILD)/libcuda.so.1
	$(CXX) -shared $^ -o $@

$(BUILD)/%.o: %.cpp blas.h driver.h formats.h runtime.h threads.h | $(BUILD)/bin
	$(CXX) $(CXXFLAGS) -c $< -o $@

# Whatever else PyCUDA links with answers CUDA_ERROR_NOT_SUPPORTED.
$(BUILD)/unsupported.o: $(wildcard $(PYCUDA)/pycuda/_driver*.so) | $(BUILD)/bin
	nm -D --undefined-only $< \
		| awk '$$2 ~ /^cu[A-Z]/ { print "__attribute__((weak)) int " $$2 "(void) { return 801; }" }' \
		| $(CC) -fPIC -x c -c - -o $@

$(BUILD)/bin/nvcc: | $(BUILD)/bin
	ln -sf $(CURDIR)/nvcc $@

$(BUILD)/bin:
	mkdir -p $@
