/* Put into the preprocessor, to note each file that it finds or misses, and any use of the clock. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE /* it would define `open` itself */
#include "trace.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>

static int noted(const char *path, int result) {
    int error = errno;
    note(result < 0 ? '-' : '+', path);
    errno = error;
    return result;
}

#define NEXT(result, name) static result (*next)(); next = next ?: dlsym(RTLD_NEXT, #name)

#define TRACE_OPEN(name)                                                  \
    int name(const char *path, int flags, ...) {                          \
        NEXT(int, name);                                                  \
        va_list rest;                                                     \
        va_start(rest, flags);                                            \
        int result = next(path, flags, va_arg(rest, int));                \
        va_end(rest);                                                     \
        return flags & O_ACCMODE ? result : noted(path, result);          \
    }
/* The headers declare these too, in ways that vary, so each gets its name only in the library. */
#define TRACE_STAT(name)                                                  \
    int traced_##name(const char *, void *) __asm__(#name);               \
    int traced_##name(const char *path, void *status) {                   \
        NEXT(int, name);                                                  \
        return noted(path, next(path, status));                           \
    }
#define TRACE_OLD_STAT(name)                                              \
    int traced_##name(int, const char *, void *) __asm__(#name);          \
    int traced_##name(int version, const char *path, void *status) {      \
        NEXT(int, name);                                                  \
        return noted(path, next(version, path, status));                  \
    }

TRACE_OPEN(open)
TRACE_OPEN(open64)
TRACE_STAT(stat)
TRACE_STAT(stat64)
TRACE_OLD_STAT(__xstat)
TRACE_OLD_STAT(__xstat64)

/* gcc calls this only to expand __DATE__, __TIME__ or __TIMESTAMP__. */
struct tm *localtime(const time_t *time) {
    NEXT(struct tm *, localtime);
    note('!', "the clock");
    return next(time);
}
