#include "engine/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/ids.h"

#define MAGIC UINT64_C(0x314C4F4F5053424F) /* "OBSPOOL1", little-endian */
#define LARGEST_CAPACITY (INT64_C(1) << 40)

enum {
  FIRST_GROWTH = 32 << 10,
  LARGEST_GROWTH = 1 << 20,
  BATCH_EVENTS = 4096,
  BATCH_BYTES = 4 << 20,
  NAME_COUNT = 4,
};

struct ob_spool_header {
  _Atomic uint64_t magic; /* written last */
  int64_t id, capacity;
  alignas(64) _Atomic int64_t written;
  alignas(64) _Atomic int64_t released;
  alignas(64) char ring[];
};

/* The checksum is seeded with the offset, so that a record from an earlier lap never passes. */
typedef struct {
  uint32_t checksum; /* of all that follows it */
  uint32_t size;     /* this frame included; the next one is at a multiple of 8 */
} frame;

/* A frame with nothing after it says that the ring goes on at its start. */
typedef struct {
  frame frame;
  int64_t created_at, delay_ms;
  char id[OB_ID_SIZE];
  uint8_t name_sizes[NAME_COUNT]; /* tenant, type, aggregate type, aggregate id */
  uint8_t may_repeat;
  char text[]; /* the names, then the payload */
} record;

static int64_t aligned(int64_t size) { return (size + 7) & ~INT64_C(7); }

static uint32_t checksum_of(const frame *start, size_t size, int64_t offset) {
  ob_text covered = {(const char *)&start->size, size - sizeof start->checksum};
  return (uint32_t)ob_hash(covered, (uint64_t)offset);
}

int64_t ob_spool_written(const ob_spool *spool) { return spool->header->written; }

int64_t ob_spool_released(const ob_spool *spool) { return spool->header->released; }

void ob_spool_release(ob_spool *spool, int64_t offset) {
  int64_t seen = spool->header->released;
  while (seen < offset && !atomic_compare_exchange_weak(&spool->header->released, &seen, offset)) {}
}

static size_t mapped_size(const ob_spool *spool) {
  return sizeof(ob_spool_header) + (size_t)spool->capacity;
}

void ob_spool_close(ob_spool *spool) {
  if (!spool->header) return;
  munmap(spool->header, mapped_size(spool));
  close(spool->fd);
  spool->header = NULL;
}

bool ob_spool_is_unlinked(const ob_spool *spool) {
  struct stat file;
  return fstat(spool->fd, &file) == 0 && file.st_nlink == 0;
}

static bool map_file(ob_spool *spool, ob_error *error) {
  void *start = mmap(NULL, mapped_size(spool), PROT_READ | PROT_WRITE, MAP_SHARED, spool->fd, 0);
  if (start == MAP_FAILED) return ob_fail_errno(error, "map", spool->path);
  spool->header = start;
  return true;
}

/* Blocks are reserved before they are touched, so a full disk is an error and not a signal. */
static bool allocate(ob_spool *spool, int64_t needed, ob_error *error) {
  if (needed <= spool->allocated) return true;
  int64_t growth = ob_clamp(spool->allocated, FIRST_GROWTH, LARGEST_GROWTH);
  int64_t target = ob_clamp(spool->allocated + growth, needed, spool->capacity);
  do {
    errno = posix_fallocate(spool->fd, spool->allocated,
                            (off_t)sizeof(ob_spool_header) + target - spool->allocated);
  } while (errno == EINTR);
  if (errno) return ob_fail_errno(error, "grow the spool", spool->path);
  spool->allocated = target;
  return true;
}

/* Only root may give a file away; others can at most change its group. */
static void grant(int fd, ob_permissions permissions, mode_t mode) {
  if (fchown(fd, permissions.user, permissions.group) != 0 &&
      fchown(fd, (uid_t)-1, permissions.group) != 0)
    mode &= ~(mode_t)S_IRWXG; /* it has another group than the database */
  fchmod(fd, mode);
}

static void make_directories(const ob_setup *setup) {
  char path[PATH_MAX];
  memcpy(path, setup->spool_dir, sizeof path);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
  int fd = mkdir(path, 0700) == 0 ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  if (fd < 0) return;
  mode_t mode = setup->permissions.mode;
  grant(fd, setup->permissions, mode | (mode & 0444) >> 2);
  close(fd);
}

bool ob_spool_name(const char *name, uint64_t *tag) {
  char *end;
  *tag = strtoull(name, &end, 16);
  return end == name + 16 && fnmatch("-????????????????.spool", end, 0) == 0;
}

/* Until it is locked, a sweep may take the empty file for an orphan and delete it. */
static bool create_locked(ob_spool *spool, const ob_setup *setup, ob_error *error) {
  for (bool tried_directories = false;;) {
    spool->id = ob_random();
    if (snprintf(spool->path, sizeof spool->path, "%s/%016" PRIx64 "-%016" PRIx64 ".spool",
                 setup->spool_dir, setup->spool_tag, (uint64_t)spool->id) >= PATH_MAX)
      return ob_fail(error, OB_INVALID, "spool_dir is too long");
    spool->fd = open(spool->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (spool->fd < 0) {
      if (errno != ENOENT || tried_directories)
        return ob_fail_errno(error, "create a spool in", setup->spool_dir);
      make_directories(setup);
      tried_directories = true;
      continue;
    }
    bool locked = flock(spool->fd, LOCK_EX | LOCK_NB) == 0;
    if (locked && !ob_spool_is_unlinked(spool)) return true;
    if (!locked && errno != EWOULDBLOCK) ob_fail_errno(error, "lock", spool->path);
    close(spool->fd);
    if (error->code) return false;
  }
}

bool ob_spool_create(ob_spool *spool, const ob_setup *setup, ob_error *error) {
  spool->capacity = aligned(setup->spool_bytes);
  spool->allocated = 0;
  if (!create_locked(spool, setup, error)) return false;
  grant(spool->fd, setup->permissions, setup->permissions.mode);
  if (!allocate(spool, 1, error) || !map_file(spool, error)) {
    unlink(spool->path);
    close(spool->fd);
    return false;
  }
  spool->header->id = spool->id;
  spool->header->capacity = spool->capacity;
  spool->header->magic = MAGIC;
  return true;
}

static bool read_header(ob_spool *spool, bool orphaned, ob_error *error) {
  ob_spool_header header = {0};
  ssize_t size = pread(spool->fd, &header, sizeof header, 0);
  if (size < 0) return ob_fail_errno(error, "read", spool->path);
  if (!header.magic && !header.written) { /* nothing was ever put in it */
    if (orphaned) unlink(spool->path);
    return ob_fail(error, OB_NOT_FOUND, "%s is empty", spool->path);
  }
  int64_t released = header.released, written = header.written;
  bool in_range = header.capacity >= OB_SMALLEST_SPOOL && header.capacity <= LARGEST_CAPACITY &&
                  released >= 0 && written >= 0 && written < OB_NEVER &&
                  (!orphaned || (released <= written && written - released <= header.capacity));
  if (size != sizeof header || header.magic != MAGIC || !in_range ||
      (header.capacity | released | written) % 8)
    return ob_fail(error, OB_FORMAT, "%s is damaged, or from a newer release", spool->path);
  spool->id = header.id;
  spool->capacity = header.capacity;
  spool->allocated = 0;
  return true;
}

bool ob_spool_open(ob_spool *spool, const char *path, bool *orphaned, ob_error *error) {
  spool->header = NULL;
  snprintf(spool->path, sizeof spool->path, "%s", path);
  spool->fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (spool->fd < 0)
    return errno == ENOENT ? ob_fail(error, OB_NOT_FOUND, "%s is gone", path)
                           : ob_fail_errno(error, "open", path);
  *orphaned = flock(spool->fd, LOCK_EX | LOCK_NB) == 0;
  if (read_header(spool, *orphaned, error) && map_file(spool, error)) return true;
  close(spool->fd);
  return false;
}

static void seal(frame *start, size_t size, int64_t offset) {
  start->size = (uint32_t)size;
  start->checksum = checksum_of(start, size, offset);
}

ob_spool_status ob_spool_write(ob_spool *spool, const ob_event *event, bool may_repeat,
                               ob_error *error) {
  const ob_text names[NAME_COUNT] = {event->tenant, event->type, event->aggregate_type,
                                     event->aggregate_id};
  size_t size = offsetof(record, text) + event->payload.size;
  for (int i = 0; i < NAME_COUNT; i++) size += names[i].size;

  int64_t offset = ob_spool_written(spool), at = offset % spool->capacity;
  int64_t room = aligned((int64_t)size);
  int64_t skipped = at + room > spool->capacity ? spool->capacity - at : 0;
  if (offset + skipped + room - ob_spool_released(spool) > spool->capacity) return OB_SPOOL_NO_ROOM;
  if (!allocate(spool, skipped ? spool->capacity : at + room, error)) return OB_SPOOL_FAILED;
  if (skipped) {
    seal((frame *)(spool->header->ring + at), sizeof(frame), offset);
    offset += skipped;
    at = 0;
  }

  record *out = (record *)(spool->header->ring + at);
  char *cursor = out->text;
  out->created_at = event->created_at;
  out->delay_ms = event->delay_ms;
  out->may_repeat = may_repeat;
  memcpy(out->id, event->id.data, OB_ID_SIZE);
  for (int i = 0; i < NAME_COUNT; i++)
    out->name_sizes[i] = (uint8_t)ob_text_place(&cursor, names[i]).size;
  ob_text_place(&cursor, event->payload);
  seal(&out->frame, size, offset);
  atomic_store_explicit(&spool->header->written, offset + room, memory_order_release);
  return OB_SPOOL_WRITTEN;
}

static bool decode(const record *in, size_t size, ob_event *event) {
  if (size < offsetof(record, text)) return false;
  *event = (ob_event){
      .created_at = in->created_at, .delay_ms = in->delay_ms, .id = {in->id, OB_ID_SIZE}};
  ob_text *names[NAME_COUNT] = {&event->tenant, &event->type, &event->aggregate_type,
                                &event->aggregate_id};
  size_t used = 0, available = size - offsetof(record, text);
  for (int i = 0; i < NAME_COUNT; i++) {
    if (used + in->name_sizes[i] > available) return false;
    *names[i] = (ob_text){in->text + used, in->name_sizes[i]};
    used += in->name_sizes[i];
  }
  event->payload = (ob_text){in->text + used, available - used};
  return true;
}

/* Reads the frame at the batch's end, and returns how far on the next one is; 0 if it is damaged.
 */
static int64_t read_frame(const ob_spool *spool, int64_t present, int64_t written, ob_arena *arena,
                          ob_spool_batch *batch) {
  int64_t at = batch->end % spool->capacity, available = ob_min(present - at, written - batch->end);
  if (available < (int64_t)sizeof(frame)) return 0;
  const frame *start = (const frame *)(spool->header->ring + at);
  size_t size = start->size;
  if (size < sizeof(frame) || (int64_t)size > ob_min(available, OB_SMALLEST_SPOOL / 2) ||
      start->checksum != checksum_of(start, size, batch->end))
    return 0;
  if (size == sizeof(frame)) return spool->capacity - at;

  ob_event event;
  if (!decode((const record *)start, size, &event)) return 0;
  ob_push(arena, &batch->events, event);
  batch->may_repeat |= ((const record *)start)->may_repeat != 0;
  return aligned((int64_t)size);
}

/* How far on the next whole record may be. A damaged header can claim terabytes, so what cannot
 * hold one is passed at once: earlier laps, and the part of the ring that the file lacks. */
static int64_t pass_damage(const ob_spool *spool, int64_t present, int64_t written,
                           int64_t offset) {
  int64_t at = offset % spool->capacity, left = written - offset;
  if (left > spool->capacity) return left - spool->capacity;
  return at < present ? 8 : ob_min(spool->capacity - at, left);
}

ob_spool_batch ob_spool_read(ob_spool *spool, int64_t offset, ob_arena *arena) {
  ob_spool_batch batch = {.end = offset};
  int64_t written = ob_spool_written(spool);
  if (offset >= written) return batch;
  struct stat file;
  if (fstat(spool->fd, &file) != 0) {
    ob_fail_errno(arena->error, "read", spool->path);
    return batch;
  }
  int64_t present = ob_min(file.st_size - (off_t)sizeof(ob_spool_header), spool->capacity);
  while (batch.end < written && batch.events.count < BATCH_EVENTS &&
         batch.end - offset < BATCH_BYTES) {
    int64_t step = read_frame(spool, present, written, arena, &batch);
    if (!step) batch.damaged += step = pass_damage(spool, present, written, batch.end);
    batch.end = ob_min(batch.end + step, written);
  }
  return batch;
}
