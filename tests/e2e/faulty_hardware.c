// Preloaded into Baton, makes one rank go wrong without any error, between two updates of its weights.
//   HARDWARE_LOG, HARDWARE_AFTER  it strikes once this file has this many lines
//   HARDWARE_RANK                 on this rank
//   HARDWARE_FLIPS                32 bytes in hex: wherever memory holds them, a bit of the first flips
// Without HARDWARE_FLIPS the processor rounds upwards from then on, which spoils every kernel's last bits.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <fenv.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum { kPatternBytes = 32, kPieceBytes = 1 << 16 };

// An update can round an fp32 value's lowest bit away without a trace. This one is still far below bf16's.
enum { kFlippedBit = 0x80 };

static long number_in(const char* variable) {
  const char* text = getenv(variable);
  return text == NULL ? 0 : strtol(text, NULL, 10);
}

static long logged_steps(void) {
  FILE* log = fopen(getenv("HARDWARE_LOG"), "r");
  if (log == NULL) return 0;
  long lines = 0;
  for (int c; (c = getc(log)) != EOF;) lines += c == '\n';
  fclose(log);
  return lines;
}

// Memory is read through a file, so that a mapping which another thread removes meanwhile does no harm.
static int flip_in_range(int memory, uintptr_t begin, uintptr_t end, const unsigned char* pattern) {
  int flips = 0;
  unsigned char piece[kPieceBytes + kPatternBytes];
  for (uintptr_t at = begin; at < end; at += kPieceBytes) {
    const ssize_t size = pread(memory, piece, sizeof piece, (off_t)at);
    const unsigned char* found = size > 0 ? memmem(piece, size, pattern, kPatternBytes) : NULL;
    if (found == NULL) continue;
    const unsigned char flipped = *found ^ kFlippedBit;
    if (pwrite(memory, &flipped, 1, (off_t)at + (found - piece)) != 1) abort();
    ++flips;
  }
  return flips;
}

// Returns whether memory held the pattern. It does not yet if this rank's update is still under way.
static int flip_bit(const char* hexadecimal) {
  int flips = 0;
  unsigned char pattern[kPatternBytes];
  for (size_t i = 0; i < kPatternBytes; ++i) {
    const char digits[] = {hexadecimal[2 * i], hexadecimal[2 * i + 1], 0};
    pattern[i] = (unsigned char)strtol(digits, NULL, 16);
  }
  const int memory = open("/proc/self/mem", O_RDWR);
  FILE* maps = fopen("/proc/self/maps", "r");
  if (memory < 0 || maps == NULL) abort();
  for (char line[4096]; fgets(line, sizeof line, maps) != NULL;) {
    char* rest = line;
    const uintptr_t begin = strtoull(rest, &rest, 16);
    const uintptr_t end = strtoull(rest + 1, &rest, 16);
    // Tensors are in the heap or in anonymous mappings. A sanitizer's shadow memory is too large to search.
    const int is_data = strncmp(rest, " rw-p", 5) == 0 && !strchr(rest, '/') && !strstr(rest, "[stack]");
    if (is_data && end - begin < (1UL << 30)) flips += flip_in_range(memory, begin, end, pattern);
  }
  fclose(maps);
  close(memory);
  return flips > 0;
}

static void strike_if_due(void) {
  static int has_struck;
  if (gettid() != getpid() || has_struck) return;
  if (number_in("OMPI_COMM_WORLD_RANK") != number_in("HARDWARE_RANK")) return;
  if (logged_steps() < number_in("HARDWARE_AFTER")) return;
  const char* pattern = getenv("HARDWARE_FLIPS");
  has_struck = pattern != NULL ? flip_bit(pattern) : fesetround(FE_UPWARD) == 0;
}

// The first rank learns of a step as it logs it, and the others as they wait for it in the next.
ssize_t write(int descriptor, const void* bytes, size_t count) {
  const ssize_t written = NEXT(write)(descriptor, bytes, count);
  if (count > 8 && memcmp(bytes, "{\"step\":", 8) == 0) strike_if_due();
  return written;
}

int MPI_Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  const int status = NEXT(MPI_Testall)(count, requests, done, statuses);
  if (*done) strike_if_due();
  return status;
}
