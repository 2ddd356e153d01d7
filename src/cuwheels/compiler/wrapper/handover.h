/* Handing one compiler call to fork_server.py, and ending as that call did. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static void fail(void) {
    perror("cuwheels: a compiler call was stopped");
    _exit(1);
}

/* A lone option, such as --version, is a question that needs nothing from cuwheels. */
static int is_question(char **arguments) {
    return arguments[0] && !arguments[1] && arguments[0][0] == '-' && arguments[0][1];
}

/* Return -1 if no server has this name. */
static int connect_to(const char *name) {
    struct sockaddr_un address = {AF_UNIX};
    strncpy(address.sun_path + 1, name, sizeof address.sun_path - 2); /* an abstract name */
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int spare; /* a closed stream cannot be sent, and the socket must not take its number */
    while ((unsigned)(spare = open("/dev/null", O_RDWR)) <= 2) {}
    close(spare);
    int server = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!connect(server, (struct sockaddr *)&address, size)) return server;
    close(server);
    return -1;
}

#define MOST_FILES 64

/* The umask, two counts and the numbers of the open descriptors. Those are attached, such as
 * the three streams and a shell's /dev/fd/63, and last the working directory. */
static void send_header(int server, int arguments, int size) {
    int header[3 + MOST_FILES] = {umask(0), arguments, size}, files[MOST_FILES + 1], count = 0;
    for (int number = 0; number < 256 && count < MOST_FILES; number++)
        if (fcntl(number, F_GETFD) == 0) {
            files[count] = header[3 + count] = number;
            count++;
        }
    files[count++] = open(".", O_PATH);
    size_t length = count * sizeof *files;
    union { struct cmsghdr head; char bytes[CMSG_SPACE(sizeof files)]; } attached = {
        {.cmsg_len = CMSG_LEN(length), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&attached.head), files, length);
    struct msghdr message = {.msg_iov = &(struct iovec){header, sizeof header}, .msg_iovlen = 1,
                             .msg_control = &attached, .msg_controllen = CMSG_SPACE(length)};
    if (sendmsg(server, &message, 0) < 0) fail();
}

static void hand_over(int server, const char *tool, char **arguments) {
    char *words;
    size_t size;
    int code, count = 1;
    FILE *out = open_memstream(&words, &size);
    fwrite(tool, strlen(tool) + 1, 1, out);
    for (char **word = arguments; *word; word++, count++) fwrite(*word, strlen(*word) + 1, 1, out);
    for (char **word = environ; *word; word++) fwrite(*word, strlen(*word) + 1, 1, out);
    fclose(out);

    send_header(server, count, size);
    for (ssize_t sent; size; words += sent, size -= sent)
        if ((sent = write(server, words, size)) < 0) fail();
    if (recv(server, &code, sizeof code, MSG_WAITALL) != sizeof code) {
        fputs("cuwheels: a compiler's wrapper was killed\n", stderr);
        _exit(1);
    }
    if (code < 0) { /* die as the tool did, so that nvcc reports the crash in its usual words */
        signal(-code, SIG_DFL);
        raise(-code);
    }
    _exit(code);
}
