/* SQLite's allocator and its default VFS, with faults, and with a disk that can lose its power. */
#include <fcntl.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

#include "base/numbers.h"
#include "faults.h"

enum { SECTOR = 512 };

static sqlite3_mem_methods real_memory;
static sqlite3_vfs *real_vfs;

static atomic_bool keeps_images;
static atomic_uint luck;

/* It follows the real VFS's own file, whose methods it replaces. */
typedef struct {
  const sqlite3_io_methods *real;
  sqlite3_io_methods hooked;
  const char *path; /* NULL for a temporary file */
} hooks;

static hooks *hooks_of(sqlite3_file *file) { return (hooks *)((char *)file + real_vfs->szOsFile); }

void keep_disk_images(unsigned seed) {
  luck = seed;
  keeps_images = true;
}

/* Counts one operation on the disk. NULL if it does not get there. */
static const char *image_of(const char *path, char image[PATH_MAX]) {
  if (!keeps_images || !path || fault_strikes(POWER)) return NULL;
  snprintf(image, PATH_MAX, "%s.disk", path);
  return image;
}

static void put(const char *image, int flags, const void *bytes, size_t size, off_t offset) {
  int fd = openat(AT_FDCWD, image, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600);
  if (pwrite(fd, bytes, size, offset) != (ssize_t)size) abort();
  close(fd);
}

static int write_file(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset) {
  if (fault_strikes(SQLITE_FILE_WRITE)) return SQLITE_FULL;
  char buffer[PATH_MAX];
  const char *image = image_of(hooks_of(file)->path, buffer);
  for (int64_t at = 0, piece; image && luck && at < size; at += piece) {
    piece = ob_min(size - at, SECTOR - (offset + at) % SECTOR);
    if (ob_hash(OB_TEXT(""), luck++) & 1)
      put(image, 0, (const char *)bytes + at, (size_t)piece, offset + at);
  }
  return hooks_of(file)->real->xWrite(file, bytes, size, offset);
}

/* The real disk is never synced, which only the image would gain from. */
static int sync_file(sqlite3_file *file, int flags) {
  (void)flags;
  if (fault_strikes(SQLITE_FILE_WRITE)) return SQLITE_IOERR_FSYNC;
  char image[PATH_MAX];
  if (!image_of(hooks_of(file)->path, image)) return SQLITE_OK;
  sqlite3_int64 size = 0;
  file->pMethods->xFileSize(file, &size);
  char *bytes = sqlite3_malloc64((sqlite3_uint64)size + 1);
  if (!bytes || hooks_of(file)->real->xRead(file, bytes, (int)size, 0) != SQLITE_OK) abort();
  put(image, O_TRUNC, bytes, (size_t)size, 0);
  sqlite3_free(bytes);
  return SQLITE_OK;
}

static int truncate_file(sqlite3_file *file, sqlite3_int64 size) {
  if (fault_strikes(SQLITE_FILE_WRITE)) return SQLITE_IOERR_TRUNCATE;
  return hooks_of(file)->real->xTruncate(file, size);
}

static int map_index(sqlite3_file *file, int region, int size, int extend, void volatile **start) {
  if (fault_strikes(SQLITE_FILE_WRITE)) return SQLITE_IOERR_SHMSIZE;
  return hooks_of(file)->real->xShmMap(file, region, size, extend, start);
}

static int read_file(sqlite3_file *file, void *bytes, int size, sqlite3_int64 offset) {
  if (fault_strikes(SQLITE_FILE_READ)) return SQLITE_IOERR_READ;
  return hooks_of(file)->real->xRead(file, bytes, size, offset);
}

static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *got) {
  (void)vfs;
  file->pMethods = NULL;
  if (fault_strikes(SQLITE_FILE_WRITE)) return SQLITE_CANTOPEN;
  int result = real_vfs->xOpen(real_vfs, path, file, flags, got);
  if (!file->pMethods) return result;
  hooks *self = hooks_of(file);
  *self = (hooks){file->pMethods, *file->pMethods, path};
  self->hooked.xRead = read_file;
  self->hooked.xWrite = write_file;
  self->hooked.xSync = sync_file;
  self->hooked.xTruncate = truncate_file;
  self->hooked.xShmMap = map_index;
  file->pMethods = &self->hooked;
  return result;
}

/* At worst, a deletion reaches the disk at once. */
static int delete_file(sqlite3_vfs *vfs, const char *path, int syncs_directory) {
  (void)vfs, (void)syncs_directory;
  if (fault_strikes(SQLITE_FILE_WRITE)) return SQLITE_IOERR_DELETE;
  char image[PATH_MAX];
  if (image_of(path, image)) unlink(image);
  return real_vfs->xDelete(real_vfs, path, false);
}

static void *allocate(int size) {
  return fault_strikes(SQLITE_ALLOCATION) ? NULL : real_memory.xMalloc(size);
}

static void *reallocate(void *old, int size) {
  return fault_strikes(SQLITE_ALLOCATION) ? NULL : real_memory.xRealloc(old, size);
}

bool hook_sqlite(void) {
  if (sqlite3_config(SQLITE_CONFIG_GETMALLOC, &real_memory) != SQLITE_OK) return false;
  sqlite3_mem_methods memory = real_memory;
  memory.xMalloc = allocate;
  memory.xRealloc = reallocate;
  sqlite3_config(SQLITE_CONFIG_MALLOC, &memory);
  sqlite3_config(SQLITE_CONFIG_LOOKASIDE, 0, 0);

  static sqlite3_vfs vfs;
  real_vfs = sqlite3_vfs_find(NULL);
  vfs = *real_vfs;
  vfs.zName = "faulty";
  vfs.szOsFile += (int)sizeof(hooks);
  vfs.xOpen = open_file;
  vfs.xDelete = delete_file;
  return sqlite3_vfs_register(&vfs, true) == SQLITE_OK;
}
