#include "engine/sweep.h"

#include <dirent.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/append.h"

enum { REPORTED = -1 };

static ob_text usual_directory(const ob_store *store, ob_arena *arena) {
  if (store->file) return ob_format(arena, "%s-spool", store->file);
  const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
  if (state && state[0] == '/') return ob_format(arena, "%s/outbox", state);
  struct passwd entry, *user = NULL;
  char strings[4096];
  if (!home || home[0] != '/') {
    getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user);
    home = user ? user->pw_dir : "";
  }
  return ob_format(arena, "%s/.local/state/outbox", home);
}

static bool record_directory(const ob_setup *setup, ob_store *store, ob_error *error) {
  ob_spool_dir place = {.path = ob_text_of(setup->spool_dir)};
  place.id = (int64_t)(ob_hash(place.path, 0) >> 1);
  OB_LIST(ob_spool_dir) known;
  ob_select(store, &known, OB_SPOOL_DIRS_BY_ID, 1, OB_IS(place.id));
  if (!known.count && ob_utf8_span(place.path) == place.path.size) {
    ob_store_begin(store, OB_DELIVER, OB_DURABLE);
    ob_store_put(store, OB_SPOOL_DIRS, &place, 1);
  }
  return ob_store_end(store, false, error);
}

bool ob_place_spools(ob_setup *setup, ob_store *store, const char *directory, ob_error *error) {
  /* A copy of a server's database has the same identity, but not the same name. */
  setup->spool_tag = ob_hash(ob_text_of(store->database ? store->database : ""),
                             (uint64_t)store->overview.state.identity);
  struct stat file;
  setup->permissions = store->file && stat(store->file, &file) == 0
                           ? (ob_permissions){file.st_mode & 0666, file.st_uid, file.st_gid}
                           : (ob_permissions){0600, (uid_t)-1, (gid_t)-1};

  char current[PATH_MAX];
  ob_text path = directory ? ob_text_of(directory) : usual_directory(store, &store->arena);
  if (directory && directory[0] != '/') {
    if (!getcwd(current, sizeof current)) return ob_fail_errno(error, "find", directory);
    path = ob_format(&store->arena, "%s/%s", current, directory);
  }
  if (path.size >= PATH_MAX) return ob_fail(error, OB_INVALID, "spool_dir is too long");
  memcpy(setup->spool_dir, path.data, path.size + 1);
  return store->file && !directory ? ob_store_end(store, false, error)
                                   : record_directory(setup, store, error);
}

static void list_directory(const char *path, const ob_setup *setup, ob_arena *arena,
                           ob_map *visited, ob_spool_files *files) {
  DIR *directory = opendir(path);
  if (!directory) return; /* another machine's, or another user's */
  struct stat status = {0};
  fstat(dirfd(directory), &status);
  int64_t key = (int64_t)(status.st_ino ^ (uint64_t)status.st_dev << 40);
  if (!ob_map_get(visited, key).number) {
    ob_map_set_number(arena, visited, key, true);
    uint64_t tag;
    for (const struct dirent *entry; (entry = readdir(directory));)
      if (ob_spool_name(entry->d_name, &tag))
        ob_push(arena, files,
                (ob_spool_file){ob_format(arena, "%s/%s", path, entry->d_name).data,
                                tag != setup->spool_tag});
  }
  closedir(directory);
}

ob_spool_files ob_find_spools(ob_store *store, const ob_setup *setup, ob_arena *arena) {
  ob_spool_files files = {0};
  ob_map visited = {0};
  OB_LIST(ob_spool_dir) places;
  ob_select(store, &places, OB_SPOOL_DIRS_BY_ID, OB_UNLIMITED, OB_ANY);
  list_directory(setup->spool_dir, setup, arena, &visited, &files);
  const char *beside = store->file ? usual_directory(store, arena).data : setup->spool_dir;
  if (strcmp(beside, setup->spool_dir) != 0) list_directory(beside, setup, arena, &visited, &files);
  OB_EACH(place, places) list_directory(place->path.data, setup, arena, &visited, &files);
  return files;
}

/* What could not be read is kept, under a name that no sweep looks at. */
static void set_aside(ob_setup *setup, const ob_spool *spool, int64_t damaged) {
  char kept[PATH_MAX + sizeof ".damaged"];
  snprintf(kept, sizeof kept, "%s.damaged", spool->path);
  bool linked = link(spool->path, kept) == 0;
  ob_say(&setup->log, OB_ERROR, OB_NO_TOPIC,
         "%" PRId64 " bytes of the spool %s are damaged; its other events are stored%s", damaged,
         spool->path, linked ? ", and it is kept as .damaged" : "");
}

/* A failure of the store is left to the next sweep, and to the store's other users to report. */
static void drain_spool(ob_store *store, ob_setup *setup, ob_spool *spool, bool orphaned) {
  ob_drain drain = {.adopted = true};
  int64_t end = ob_spool_written(spool);
  bool stored = true;
  while (stored && ob_spool_released(spool) < end)
    stored = ob_append_spool(store, spool, &drain, OB_DURABLE, &(ob_error){0});
  if (drain.damaged) set_aside(setup, spool, drain.damaged);
  if (!orphaned || !stored) return;
  if (drain.events)
    ob_say(&setup->log, OB_INFO, OB_NO_TOPIC, "recovered %" PRId64 " events from %s", drain.events,
           spool->path);
  ob_retire_spool(store, spool);
}

typedef struct {
  ob_store *store;
  ob_setup *setup;
  bool may_write, found_work;
} sweep;

/* `before` is what it returned for this file the last time, or 0. */
static int64_t sweep_file(sweep *self, const char *path, int64_t before) {
  ob_spool spool;
  ob_error error = {0};
  bool orphaned;
  if (!ob_spool_open(&spool, path, &orphaned, &error)) {
    if (error.code == OB_NOT_FOUND) return 0;
    if (before != REPORTED)
      ob_say(&self->setup->log, OB_WARN, OB_NO_TOPIC, "a spool is stranded: %s", error.message);
    return REPORTED;
  }
  int64_t written = ob_spool_written(&spool);
  if (orphaned || ob_spool_released(&spool) < before) {
    self->found_work = true;
    if (self->may_write) drain_spool(self->store, self->setup, &spool, orphaned);
  }
  ob_spool_close(&spool);
  return written;
}

bool ob_sweep(ob_sweeper *sweeper, ob_store *store, ob_setup *setup, bool may_write) {
  sweep self = {store, setup, may_write, false};
  ob_arena arena = {.error = &sweeper->error};
  ob_map seen = {0};
  ob_spool_files files = ob_find_spools(store, setup, &arena);
  OB_EACH(file, files) {
    if (file->foreign) continue;
    int64_t key = (int64_t)ob_hash(ob_text_of(file->path), 0);
    int64_t before = ob_map_get(&sweeper->seen, key).number;
    ob_map_set_number(&arena, &seen, key, sweep_file(&self, file->path, before));
  }
  ob_sweeper_free(sweeper);
  sweeper->arena = arena;
  sweeper->seen = seen;
  return self.found_work && !may_write;
}

void ob_sweeper_free(ob_sweeper *sweeper) {
  ob_arena_free(&sweeper->arena);
  sweeper->seen = (ob_map){0};
}
