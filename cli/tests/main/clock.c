/* A library to preload. It adds the nanoseconds in the file $SIMULATED_CLOCK to the process's clocks, and keeps each wait
   for events short so that a jump is noticed. A process that cannot open the file has the real time. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *ahead;

__attribute__((constructor)) static void map_file(void) {
    const char *path = getenv("SIMULATED_CLOCK");
    int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return;
    void *mapped = mmap(NULL, sizeof *ahead, PROT_READ, MAP_SHARED, file, 0);
    ahead = mapped == MAP_FAILED ? NULL : mapped;
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && ahead && (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC)) {
        int64_t nanoseconds = time->tv_nsec + *ahead;
        time->tv_sec += nanoseconds / 1000000000;
        time->tv_nsec = nanoseconds % 1000000000;
    }
    return result;
}

int epoll_wait(int poll, struct epoll_event *events, int most, int milliseconds) {
    return epoll_pwait(poll, events, most, ahead && milliseconds > 2 ? 2 : milliseconds, NULL);
}
