/* What one compilation or one render runs in: its memory, its limits and its way out.
 *
 * All memory comes from the vm and is freed with it, so no function below vm_run owns anything.
 * That is what lets a failure jump straight back to vm_run, as an exception does in Jinja2: no
 * function that takes a vm returns an error. One thread owns a vm. */
#pragma once

#include "engine/base/common.h"
#include "engine/base/error.h"

#include <setjmp.h>

/* Steps and memory start from a base and grow with the input, so that a runaway template fails
 * at once while a long conversation has room. */
#define VM_BASE_STEPS 10000000
#define VM_STEPS_PER_INPUT_BYTE 128
#define VM_MAX_STEPS 1000000000
#define VM_BASE_BYTES (64 * MIB)
#define VM_BYTES_PER_INPUT_BYTE 64
#define VM_MAX_BYTES ((uint64_t)2 * GIB)
#define VM_MAX_DEPTH 1000
/* Copying or searching this many bytes takes about as long as evaluating one node. */
#define VM_BYTES_PER_STEP 32

struct vm {
    struct vm_block *blocks;
    char *spare;
    size_t spare_bytes;
    uint64_t bytes, max_bytes;
    uint64_t steps, max_steps;
    unsigned depth;
    unsigned line; /* where an error would be; 0 outside the template */
    struct error *err;
    jmp_buf escape;
};

/* Runs `task` in a zeroed vm. Call vm_free whether or not it fails. */
bool vm_run(struct vm *vm, void (*task)(struct vm *vm, void *context), void *context,
            struct error *err);
void vm_free(struct vm *vm);

_Noreturn void vm_fail(struct vm *vm, const char *format, ...) PRINTF_LIKE(2, 3);
/* Fails with "<what> is not supported". */
_Noreturn void vm_unsupported(struct vm *vm, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void vm_out_of_steps(struct vm *vm);

/* Unset memory, aligned for any value. */
void *vm_alloc(struct vm *vm, uint64_t size);
/* Raises the limits for `size` more bytes of input. */
void vm_admit(struct vm *vm, size_t size);

/* Every loop whose length a template controls pays for its rounds. */
static inline void vm_spend(struct vm *vm, uint64_t steps)
{
    vm->steps += steps;
    if (vm->steps > vm->max_steps)
        vm_out_of_steps(vm);
}

/* Every recursive function brackets its work with these. */
static inline void vm_enter(struct vm *vm)
{
    vm_spend(vm, 1);
    if (++vm->depth > VM_MAX_DEPTH)
        vm_fail(vm, "recursion goes deeper than the limit of %d levels", VM_MAX_DEPTH);
}

static inline void vm_leave(struct vm *vm)
{
    vm->depth--;
}
