/* Writes 1,000 files in the ways that programs do. File n holds the line "n", n times its own weight. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char bytes[1 << 18], path[64];
static size_t size;

static void must(int holds) {
    if (!holds) perror(path), exit(1);
}

static int create(const char *name) {
    int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644);
    must(fd >= 0);
    return fd;
}

static void put(int fd, size_t from, size_t to) { must(write(fd, bytes + from, to - from) == (ssize_t)(to - from)); }

static void *plainly(void *name) {
    int fd = create(name);
    put(fd, 0, size);
    close(fd);
    return NULL;
}

int main(void) {
    for (int n = 0; n < 1000; n++) {
        size = 0;
        for (int line = n % 7 ? 1 : 30000; line; line--) size += sprintf(bytes + size, "%d\n", n);
        sprintf(path, n % 3 ? "out/f%d.dat" : "out/same.dat", n);
        int fd, other;
        pthread_t thread;
        switch (n % 100 < 10 ? n % 10 : 0) {
        case 1: /* Slowly. */
            fd = create(path);
            put(fd, 0, 1), usleep(30000), put(fd, 1, size);
            close(fd);
            break;
        case 2: /* Renamed into place. */
            plainly("out/.partial");
            must(!rename("out/.partial", path));
            break;
        case 3: /* Renamed while it is open. */
            fd = create("out/.partial");
            must(!rename("out/.partial", path));
            put(fd, 0, size);
            close(fd);
            break;
        case 4: /* Through a duplicate, which outlives the first descriptor. */
            fd = create(path), other = dup(fd);
            put(fd, 0, 1), close(fd), put(other, 1, size);
            close(other);
            break;
        case 5: /* By a child, which never closes it. */
            if (!fork()) put(create(path), 0, size), _exit(0);
            wait(NULL);
            break;
        case 6: /* By a thread. */
            pthread_create(&thread, NULL, plainly, path);
            pthread_join(thread, NULL);
            break;
        case 7: /* Through a mapping, after the descriptor is closed. */
            fd = create(path);
            must(!ftruncate(fd, size));
            void *map = mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
            close(fd), memcpy(map, bytes, size), munmap(map, size);
            break;
        case 8: /* Opened twice. */
            fd = create(path), other = open(path, O_WRONLY | O_APPEND);
            put(fd, 0, 1), close(fd), put(other, 1, size);
            close(other);
            break;
        case 9: /* Opened again as Fortran does to read it, and removed at once. */
            plainly(path);
            close(open(path, O_RDWR | O_CREAT, 0644));
            unlink(path);
            break;
        default:
            plainly(path);
        }
    }
    return 0;
}
