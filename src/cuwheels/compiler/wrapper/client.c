/* What a stack's wrapper scripts run in a build.
 *
 *     client TOOL ARGUMENT...
 *
 * It is in C because starting Python takes longer than compiling a small file.
 */
#include "handover.h"

int main(int argc, char **argv) {
    if (is_question(argv + 2)) execv(argv[1], argv + 1);
    int server = connect_to(getenv("CUWHEELS_FORK_SERVER") ?: "");
    if (server < 0) fail();
    hand_over(server, argv[1], argv + 2);
}
