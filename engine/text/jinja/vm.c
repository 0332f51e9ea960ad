#include "engine/text/jinja/vm.h"

#include "engine/base/utf8.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Under a sanitizer each allocation is a block of its own, so that overruns are seen. */
#ifdef SANITIZED
#define BLOCK_BYTES 0
#else
#define BLOCK_BYTES (64 * KIB)
#endif

struct vm_block {
    struct vm_block *next;
    uint64_t content[];
};

bool vm_run(struct vm *vm, void (*task)(struct vm *vm, void *context), void *context,
            struct error *err)
{
    vm->max_bytes = VM_BASE_BYTES;
    vm->max_steps = VM_BASE_STEPS;
    vm->err = err;
    if (setjmp(vm->escape))
        return false;
    task(vm, context);
    return true;
}

void vm_free(struct vm *vm)
{
    while (vm->blocks) {
        struct vm_block *block = vm->blocks;
        vm->blocks = block->next;
        free(block);
    }
}

static _Noreturn void escape(struct vm *vm)
{
    if (vm->line)
        error_format_context(vm->err, "line %u", vm->line);
    /* A message may quote the request, cut anywhere. */
    utf8_make_printable(vm->err->message);
    longjmp(vm->escape, 1);
}

void vm_fail(struct vm *vm, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(vm->err->message, sizeof vm->err->message, format, arguments);
    va_end(arguments);
    vm->err->kind = ERROR_INVALID;
    escape(vm);
}

void vm_unsupported(struct vm *vm, const char *format, ...)
{
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    error_format(vm->err, ERROR_UNSUPPORTED, "%s is not supported", what);
    escape(vm);
}

void vm_out_of_steps(struct vm *vm)
{
    vm_fail(vm, "the template runs past its limit of %" PRIu64 " steps", vm->max_steps);
}

static void *new_block(struct vm *vm, size_t size)
{
    struct vm_block *block = malloc(sizeof *block + size);
    if (!block) {
        error_format(vm->err, ERROR_NO_MEMORY, "out of memory for a template");
        escape(vm);
    }
    block->next = vm->blocks;
    vm->blocks = block;
    return block->content;
}

void *vm_alloc(struct vm *vm, uint64_t size)
{
    if (size > vm->max_bytes || vm->bytes + size > vm->max_bytes)
        vm_fail(vm, "the template needs more than its limit of %" PRIu64 " MiB of memory",
                vm->max_bytes / MIB);
    size_t padded = round_up(size + !size, sizeof(uint64_t));
    vm->bytes += padded;
    if (padded > BLOCK_BYTES / 8)
        return new_block(vm, size);
    if (padded > vm->spare_bytes) {
        vm->spare = new_block(vm, BLOCK_BYTES);
        vm->spare_bytes = BLOCK_BYTES;
    }
    vm->spare_bytes -= padded;
    return vm->spare + vm->spare_bytes;
}

void vm_admit(struct vm *vm, size_t size)
{
    vm->max_bytes += (uint64_t)size * VM_BYTES_PER_INPUT_BYTE;
    if (vm->max_bytes > VM_MAX_BYTES)
        vm->max_bytes = VM_MAX_BYTES;
    vm->max_steps += (uint64_t)size * VM_STEPS_PER_INPUT_BYTE;
    if (vm->max_steps > VM_MAX_STEPS)
        vm->max_steps = VM_MAX_STEPS;
}
