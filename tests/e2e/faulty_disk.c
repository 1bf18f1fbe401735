// Preloaded into Baton, makes the disk misbehave at one operation under a folder.
//   FAULT_UNDER  only paths that contain this count
//   FAULT_AT     the operation that goes wrong, counting from 1 in each process
//   FAULT_MODE   "full" (that one and all later ones fail), "once", "kill", "hang", "slow" (it takes a
//                second) or "trace" (nothing fails, and that one and all later ones are named)
//   FAULT_RANK   if set, the only rank that is affected
// When the fault happens, its operation is named on stderr.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int fails(const char* operation, const char* path) {
  static atomic_long count;
  const char* under = getenv("FAULT_UNDER");
  const char* at = getenv("FAULT_AT");
  const char* mode = getenv("FAULT_MODE");
  const char* rank = getenv("FAULT_RANK");
  const char* own_rank = getenv("OMPI_COMM_WORLD_RANK");
  if (under == NULL || at == NULL || mode == NULL || strstr(path, under) == NULL) return 0;
  if (rank != NULL && (own_rank == NULL || strcmp(rank, own_rank) != 0)) return 0;

  const long past = ++count - strtol(at, NULL, 10);
  if (past >= 0 && strcmp(mode, "trace") == 0) {
    fprintf(stderr, "traced: %s %s\n", operation, path);
    return 0;
  }
  if (past < 0 || (past > 0 && strcmp(mode, "full") != 0)) return 0;
  if (past == 0) fprintf(stderr, "injected fault: %s %s\n", operation, path);
  if (strcmp(mode, "kill") == 0) raise(SIGKILL);
  while (strcmp(mode, "hang") == 0) pause();
  if (strcmp(mode, "slow") == 0) {
    sleep(1);
    return 0;
  }
  errno = strcmp(mode, "full") == 0 ? ENOSPC : EIO;
  return 1;
}

static int fails_on(const char* operation, int descriptor) {
  char link[64];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && fails(operation, path);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return (flags & O_CREAT) != 0 && fails("open", path) ? -1 : NEXT(open)(path, flags, mode);
}

ssize_t write(int descriptor, const void* bytes, size_t count) {
  return fails_on("write", descriptor) ? -1 : NEXT(write)(descriptor, bytes, count);
}

int fsync(int descriptor) { return fails_on("fsync", descriptor) ? -1 : NEXT(fsync)(descriptor); }
int mkdir(const char* path, mode_t mode) { return fails("mkdir", path) ? -1 : NEXT(mkdir)(path, mode); }
int rename(const char* from, const char* to) { return fails("rename", from) ? -1 : NEXT(rename)(from, to); }
int unlink(const char* path) { return fails("unlink", path) ? -1 : NEXT(unlink)(path); }
int rmdir(const char* path) { return fails("rmdir", path) ? -1 : NEXT(rmdir)(path); }
