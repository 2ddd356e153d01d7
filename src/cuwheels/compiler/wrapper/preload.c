/* What `cuwheels run` has the loader put into every program. A compiler hands its call over.
 *
 * So it does not matter how a build finds its compilers, and no path of ours gets into its files.
 * COMPILERS, a regular expression for their names, is defined on the command line.
 */
#include "handover.h"
#include "trace.h"

#include <limits.h>
#include <regex.h>
#include <sys/auxv.h>

static int is_compiler(const char *name) {
    regex_t pattern;
    if (regcomp(&pattern, "^(" COMPILERS ")$", REG_EXTENDED | REG_NOSUB)) return 0;
    int matches = !regexec(&pattern, name, 0, NULL, 0);
    regfree(&pattern);
    return matches;
}

/* The name holds who we are and which files we see. So a compiler in a container or a chroot
 * finds no server, which would run another program of the same path. */
static int connect_to_own(const char *prefix) {
    struct stat root, mounts;
    char name[100];
    if (stat("/", &root) || stat("/proc/self/ns/mnt", &mounts)) return -1;
    snprintf(name, sizeof name, "%s-%u-%lu-%lu", prefix, getuid(), root.st_ino, mounts.st_ino);
    return connect_to(name);
}

__attribute__((constructor)) static void intercept(int argc, char **argv) {
    const char *prefix = getenv("CUWHEELS_FORK_SERVER");
    const char *started_as = (const char *)getauxval(AT_EXECFN);
    char program[PATH_MAX] = "";
    if (!prefix || argc < 1 || readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
    const char *name = basename(program);
    if (!strncmp(name, "nvcc", 4) && getenv("CUWHEELS_SOURCE")) return; /* a wrapper started it */
    if (!is_compiler(name)) {
        note('x', started_as);
        return;
    }
    if (is_question(argv + 1)) return;
    int server = connect_to_own(prefix);
    if (server >= 0) hand_over(server, started_as, argv + 1);
}
