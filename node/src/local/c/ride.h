/* ride.h: the blocks of a RiDE closure, for C and C++ on POSIX.
 *
 * There is nothing to link. It works on the files in the closure's folder, so it serves `c.'file.c'` and equally a
 * program that you compile and run as `linux` code. Call it before any chdir, from any thread.
 * A call that cannot succeed prints why and exits with 1, so no result needs a check.
 */
#ifndef RIDE_H
#define RIDE_H

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct rblock {
    /* Aligned to 64 bytes and followed by a NUL, so text is a C string. It lasts until the program ends.
     * Writing to it changes only this process's copy. */
    void *data;
    size_t size;
    /* Its path in the closure's folder, such as "a" or "Part/07". */
    const char *name;
} rblock;

/* The input with this local name, or a file inside one: "a", "Part/07". */
static inline const rblock *rget(const char *local);
/* How many entries a gather has, and each of them, in order. */
static inline size_t rcount(const char *gather);
static inline const rblock *rentry(const char *gather, size_t position);
/* Writes a result, or an entry of a scatter: "r", "Chunk/7". Returns 0. */
static inline int rput(const char *local, const void *data, size_t size);
/* Publishes closures, each ending in `;`. Returns 0. */
static inline int rpublish(const char *text);
/* Adds words to the labels of the results. Returns 0. */
static inline int rlabel(const char *words);
/* A variable or a param that is an integer. getenv gives any as text. */
static inline long long rnumber(const char *name);

/* The rest is not for use. */

enum { RIDE_BUCKETS = 1024, RIDE_ALIGNMENT = 64, RIDE_READ_BYTES_MAX = 65536 };

typedef struct ride_item {
    struct ride_item *next;
    rblock block;
    /* For a gather's list. */
    char **lines;
    size_t count;
} ride_item;

static inline __attribute__((noreturn)) void ride_fail(const char *call, const char *name, const char *why) {
    fflush(stdout);
    fprintf(stderr, "%s(\"%s\"): %s\n", call, name, why);
    exit(1);
}

static inline void *ride_allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) ride_fail("rget", "", "there is no memory left");
    return memory;
}

static inline char *ride_join(const char *start, const char *end) {
    size_t first = strlen(start), second = strlen(end);
    char *text = (char *)ride_allocate(first + second + 1);
    memcpy(text, start, first);
    memcpy(text + first, end, second);
    return text;
}

/* A process may have only so many mappings, so small files are read. */
static inline void *ride_read(int file, size_t size) {
    char *data = (char *)ride_allocate(size + RIDE_ALIGNMENT + 1);
    size_t done = 0;
    data += RIDE_ALIGNMENT - (uintptr_t)data % RIDE_ALIGNMENT;
    while (done < size) {
        ssize_t got = read(file, data + done, size - done);
        if (got == 0) errno = EIO;
        if (got > 0) done += (size_t)got;
        else if (errno != EINTR) return NULL;
    }
    return data;
}

static inline void *ride_map(int file, size_t size) {
    void *data = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    /* The kernel may refuse to promise a copy of more than all its memory. */
    if (data == MAP_FAILED) data = mmap(NULL, size + 1, PROT_READ, MAP_PRIVATE, file, 0);
    if (data != MAP_FAILED && size % (size_t)sysconf(_SC_PAGESIZE) == 0) {
        /* The file ends with its page, so the NUL needs another. */
        int zeros = open("/dev/zero", O_RDONLY);
        void *end = mmap((char *)data + size, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, zeros, 0);
        if (zeros >= 0) close(zeros);
        if (end == MAP_FAILED) return NULL;
    }
    return data == MAP_FAILED ? NULL : data;
}

static inline void ride_split(ride_item *list) {
    char *text = (char *)list->block.data, *end;
    size_t at;
    for (at = 0; at < list->block.size; at++) list->count += text[at] == '\n';
    list->lines = (char **)ride_allocate((list->count + 1) * sizeof(char *));
    for (at = 0; (end = strchr(text, '\n')) != NULL; text = end + 1) {
        *end = '\0';
        list->lines[at++] = text;
    }
    list->count = at;
}

static inline ride_item *ride_load(const char *call, const char *name, int is_gather) {
    ride_item *item = (ride_item *)ride_allocate(sizeof(ride_item));
    char *path = ride_join(name, is_gather ? ".list" : "");
    int file = open(path, O_RDONLY);
    struct stat found;
    free(path);
    if (file < 0 && errno == ENOENT)
        ride_fail(call, name, is_gather ? "the closure has no gather with this local name"
                                        : "the closure has no input with this local name");
    if (file < 0 || fstat(file, &found) != 0) ride_fail(call, name, strerror(errno));
    if (S_ISDIR(found.st_mode))
        ride_fail(call, name, "it is a folder; name a file in it, or read a gather with rcount and rentry");
    item->block.name = ride_join(name, "");
    item->block.size = (size_t)found.st_size;
    item->block.data = (item->block.size > RIDE_READ_BYTES_MAX ? ride_map : ride_read)(file, item->block.size);
    if (!item->block.data) ride_fail(call, name, strerror(errno));
    close(file);
    if (is_gather) ride_split(item);
    return item;
}

/* Loads each name once. Threads that race may each load it, which costs only memory. */
static inline const ride_item *ride_find(const char *call, const char *name, int is_gather) {
    static ride_item *buckets[RIDE_BUCKETS];
    ride_item **bucket, *item;
    size_t hash = 0, at;
    for (at = 0; name[at]; at++) hash = (hash * 31 + (unsigned char)name[at]) % RIDE_BUCKETS;
    bucket = &buckets[hash];
    for (item = __atomic_load_n(bucket, __ATOMIC_ACQUIRE); item; item = item->next)
        if ((item->lines != NULL) == is_gather && strcmp(item->block.name, name) == 0) return item;
    item = ride_load(call, name, is_gather);
    while (!__atomic_compare_exchange_n(bucket, &item->next, item, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {}
    return item;
}

static inline int ride_write(const char *path, int mode, const void *data, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT | mode, 0666), cause;
    size_t done = 0;
    if (file < 0) return -1;
    while (done < size) {
        ssize_t put = write(file, (const char *)data + done, size - done);
        if (put >= 0) done += (size_t)put;
        else if (errno != EINTR) break;
    }
    if (done == size) return close(file);
    cause = errno;
    close(file);
    errno = cause;
    return -1;
}

static inline int ride_append(const char *call, const char *variable, const char *text) {
    const char *path = getenv(variable);
    char *line = ride_join(text, "\n");
    if (!path) ride_fail(call, "...", "this program does not run as a closure");
    if (ride_write(path, O_APPEND, line, strlen(line)) != 0) ride_fail(call, "...", strerror(errno));
    free(line);
    return 0;
}

static inline const rblock *rget(const char *local) {
    return &ride_find("rget", local, 0)->block;
}

static inline size_t rcount(const char *gather) {
    return ride_find("rcount", gather, 1)->count;
}

static inline const rblock *rentry(const char *gather, size_t position) {
    const ride_item *list = ride_find("rentry", gather, 1);
    if (position >= list->count) ride_fail("rentry", gather, "the position is past the last entry");
    return &ride_find("rentry", list->lines[position], 0)->block;
}

static inline int rput(const char *local, const void *data, size_t size) {
    char *path = ride_join(local, ""), *slash;
    for (slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    free(path);
    if (ride_write(local, O_TRUNC, data, size) != 0) ride_fail("rput", local, strerror(errno));
    return 0;
}

static inline int rpublish(const char *text) {
    return ride_append("rpublish", "RIDE_PUBLISH", text);
}

static inline int rlabel(const char *words) {
    return ride_append("rlabel", "RIDE_LABELS", words);
}

static inline long long rnumber(const char *name) {
    const char *text = getenv(name);
    char *end;
    long long number;
    if (!text) ride_fail("rnumber", name, "the closure has no such variable or param");
    errno = 0;
    number = strtoll(text, &end, 10);
    if (errno != 0 || end == text || *end) ride_fail("rnumber", name, "it is not an integer");
    return number;
}

#endif
