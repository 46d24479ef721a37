/* Spool files. The input is a list of steps that write, release, and damage the file; what is left
 * is then read as a sweep would. Damage comes with a right checksum or without, since no search
 * would get past one by itself. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/ids.h"
#include "base/numbers.h"
#include "engine/spool.h"
#include "fuzz.h"

/* The file's format, as far as it is needed here. */
enum { WRITTEN_AT = 64, RELEASED_AT = 128, RING_AT = 192, FRAME_SIZE = 8 };

typedef struct {
  ob_text input;
  ob_spool spool;
  int64_t kept, last_at; /* events that are not released; the offset of the last */
  bool damaged;
} script;

static ob_text take(script *self, size_t size) {
  ob_text taken = {self->input.data, (size_t)ob_min((int64_t)size, (int64_t)self->input.size)};
  self->input = (ob_text){taken.data + taken.size, self->input.size - taken.size};
  return taken;
}

static uint8_t take_byte(script *self) {
  ob_text byte = take(self, 1);
  return byte.size ? (uint8_t)byte.data[0] : 0;
}

static void overwrite(const script *self, const void *bytes, size_t size, int64_t at) {
  assert(pwrite(self->spool.fd, bytes, size, at) == (ssize_t)size);
}

static void write_event(script *self) {
  static const char id[OB_ID_SIZE];
  ob_event event = {.id = {id, sizeof id}, .type = take(self, take_byte(self))};
  event.payload = event.type;
  self->last_at = ob_spool_written(&self->spool);
  assert(ob_spool_write(&self->spool, &event, false, &(ob_error){0}) == OB_SPOOL_WRITTEN);
  self->kept++;
}

/* Replaces the last record by one of any content, with a checksum that fits. */
static void forge_record(script *self) {
  char record[FRAME_SIZE + UINT8_MAX], *cursor = record + FRAME_SIZE;
  uint32_t size = FRAME_SIZE + (uint32_t)ob_text_place(&cursor, take(self, take_byte(self))).size;
  memcpy(record + 4, &size, 4);
  uint32_t checksum = (uint32_t)ob_hash((ob_text){record + 4, size - 4}, (uint64_t)self->last_at);
  memcpy(record, &checksum, 4);
  overwrite(self, record, size, RING_AT + self->last_at % OB_SMALLEST_SPOOL);
}

static void damage(script *self) {
  uint8_t kind = take_byte(self) % 4, where = take_byte(self);
  int64_t near_last = RING_AT + self->last_at % OB_SMALLEST_SPOOL + where;
  ob_text bytes = take(self, take_byte(self) % 9);
  self->damaged = true;
  if (kind == 0) forge_record(self);
  else if (kind == 3) assert(ftruncate(self->spool.fd, near_last - RING_AT / 2) == 0);
  else overwrite(self, bytes.data, bytes.size, kind == 1 ? where % RING_AT : near_last);
}

/* It starts close to the end of the ring, so that records wrap. */
static void perform(script *self) {
  int64_t start = self->last_at = OB_SMALLEST_SPOOL - 8 * (int64_t)take_byte(self);
  overwrite(self, &start, sizeof start, WRITTEN_AT);
  overwrite(self, &start, sizeof start, RELEASED_AT);
  assert(ftruncate(self->spool.fd, RING_AT + OB_SMALLEST_SPOOL) == 0);
  self->spool.allocated = OB_SMALLEST_SPOOL;
  for (uint8_t step; (step = take_byte(self) % 8);) {
    if (step > 1) write_event(self);
    else ob_spool_release(&self->spool, ob_spool_written(&self->spool)), self->kept = 0;
  }
  while (self->input.size) damage(self);
}

/* Returns how many events it holds, or -1 if it is refused. */
static int64_t read_all(const char *path, bool damaged) {
  ob_spool spool;
  bool orphaned;
  ob_error error = {0};
  if (!ob_spool_open(&spool, path, &orphaned, &error)) return -1;
  ob_arena arena = {.error = &error};
  int64_t count = 0;
  for (int64_t at = ob_spool_released(&spool); at < ob_spool_written(&spool);) {
    ob_spool_batch batch = ob_spool_read(&spool, at, &arena);
    assert(batch.end > at && (damaged || !batch.damaged));
    OB_EACH(event, batch.events) {
      assert(ob_text_equal(event->type, event->payload) || damaged);
      assert(event->payload.size <= UINT8_MAX);
    }
    count += (int64_t)batch.events.count;
    at = batch.end;
  }
  ob_arena_free(&arena);
  ob_spool_close(&spool);
  return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const ob_setup setup = {.spool_bytes = OB_SMALLEST_SPOOL,
                                 .spool_dir = "/dev/shm",
                                 .permissions = {0600, (uid_t)-1, (gid_t)-1}};
  script self = {.input = text_of(data, size)};
  assert(ob_spool_create(&self.spool, &setup, &(ob_error){0}));
  perform(&self);
  ob_spool_close(&self.spool);
  int64_t count = read_all(self.spool.path, self.damaged);
  unlink(self.spool.path);
  assert(self.damaged || count == self.kept);
  return 0;
}
