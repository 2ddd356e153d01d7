/* Adding a line to the file that trace.py reads. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* A call whose trace has a gap must not be cached as if it were whole, so it fails. */
static void note(char kind, const char *path) {
    static int trace = -1;
    const char *name = getenv("CUWHEELS_TRACE");
    if (!name) return;
    if (trace < 0) trace = syscall(SYS_openat, AT_FDCWD, name, O_WRONLY | O_APPEND | O_CLOEXEC);
    size_t size = strlen(path) + 1;
    struct iovec parts[] = {{&kind, 1}, {(void *)path, size}};
    if (writev(trace, parts, 2) != size + 1) abort();
}
