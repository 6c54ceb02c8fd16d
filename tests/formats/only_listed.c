// Preloaded, this lets ExecuTorch's runtime register only the kernels that ONLY_OPERATORS names, between spaces.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REGISTER_KERNELS "_ZN10executorch7runtime16register_kernelsENS0_4SpanIKNS0_6KernelEEE"

struct kernel { const char *name, *key; void *function; };
struct span { const struct kernel *data; size_t size; };

uint32_t register_kernels(struct span kernels) __asm__(REGISTER_KERNELS);

uint32_t register_kernels(struct span kernels) {
    void *library = dlopen(getenv("RUNTIME_LIBRARY"), RTLD_LAZY | RTLD_NOLOAD);
    uint32_t (*real)(struct span) = dlsym(library, REGISTER_KERNELS);
    // Every build has the primitives. Python's other module offers them again, for a registry of its own.
    static int has_primitives;
    if (!strcmp(kernels.data[0].name, "aten::sym_size.int")) return has_primitives++ ? 0 : real(kernels);
    const char *only = getenv("ONLY_OPERATORS");
    for (size_t index = 0; index < kernels.size; index++) {
        char word[256];
        snprintf(word, sizeof word, " %s ", kernels.data[index].name);
        uint32_t error = !only || strstr(only, word) ? real((struct span){kernels.data + index, 1}) : 0;
        if (error) return error;
    }
    return 0;
}
