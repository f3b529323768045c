// Runs a command as if the kernel's Landlock had an older ABI: older_landlock ABI COMMAND...
// Programs ask for the version and then use only what it offers, so the kernel enforces what an older one would.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments) {
    // Only the query for the version, whose third argument is 1, is answered here.
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int queries = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (count < 3 || queries < 0) return 125;
    int command = syscall(SYS_pidfd_open, getpid(), 0);
    if (fork()) {
        execvp(arguments[2], arguments + 2);
        return 127;
    }
    close(1);
    close(2);
    struct pollfd ready[] = {{queries, POLLIN, 0}, {command, POLLIN, 0}};
    while (poll(ready, 2, -1) > 0 && !ready[1].revents) {
        struct seccomp_notif query = {0};
        if (ioctl(queries, SECCOMP_IOCTL_NOTIF_RECV, &query)) continue;
        struct seccomp_notif_resp answer = {.id = query.id, .val = atoi(arguments[1])};
        ioctl(queries, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}
