#include "tools/supervisor/detach.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each message on the link is one byte: a signal one way, and the exit status the other way. */
static void send_byte(int link, int value)
{
    send(link, &(unsigned char){(unsigned char)value}, 1, MSG_NOSIGNAL);
}

/* Returns -1 if there is no message, and `if_closed` if the other end has closed. */
static int receive_byte(int link, int if_closed)
{
    unsigned char value;
    ssize_t got = recv(link, &value, 1, MSG_DONTWAIT);
    return got > 0 ? value : got < 0 && errno == EAGAIN ? -1 : if_closed;
}

static _Noreturn void relay_signals(hs_signals *signals, int link)
{
    int status;
    while ((status = receive_byte(link, 1)) < 0) {
        int signal = hs_signals_wait(signals, 0.1);
        if (signal)
            send_byte(link, signal);
    }
    _exit(status);
}

hearsay_status hs_detach(hs_signals *signals, int *link)
{
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (child < 0)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot start a process: %s", strerror(errno));
    close(ends[child == 0]);
    *link = ends[child != 0];
    if (child > 0) {
        waitpid(child, NULL, 0);
        relay_signals(signals, *link);
    }
    setsid();
    if (fork() > 0) /* if this fails, the work is done without being detached */
        _exit(0);
    return HEARSAY_OK;
}

int hs_detach_next_signal(int link)
{
    int signal = receive_byte(link, SIGKILL);
    return signal > 0 ? signal : 0;
}

void hs_detach_finish(int link, int status)
{
    send_byte(link, status);
}
