/* Wake-ups between processes, by inotify.
 *
 * Our own commits touch the database file once they are visible. Other programs' commits show only
 * as writes to a write-ahead log, many for each and all too early. Those watches fire once, and
 * leave the rest to the worker's quick looks after any news. */
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/sqlite/connection.h"

enum { QUIET_AFTER_A_WRITE_MS = 16, POLL_WITHOUT_INOTIFY_MS = 50 };

void ob_sqlite_announce(const ob_sqlite *self) { utimensat(AT_FDCWD, self->path, NULL, 0); }

static void watch_writes(ob_sqlite *self, const char *database) {
  char log[PATH_MAX + sizeof "-wal"];
  snprintf(log, sizeof log, "%s-wal", database);
  inotify_add_watch(self->inotify, log, IN_MODIFY | IN_ONESHOT);
}

int ob_sqlite_watch(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  if (self->inotify < 0) {
    self->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (self->inotify < 0 || inotify_add_watch(self->inotify, self->path, IN_ATTRIB) < 0)
      store->poll_ms = POLL_WITHOUT_INOTIFY_MS; /* a user may have only so many */
  }
  if (self->inotify >= 0 && !self->writes_watched &&
      ob_steady_ms() - self->write_heard_at >= QUIET_AFTER_A_WRITE_MS) {
    ob_sqlite_each_source(self, watch_writes);
    self->writes_watched = true;
  }
  return self->inotify;
}

bool ob_sqlite_take_news(ob_store *store) {
  ob_sqlite *self = (ob_sqlite *)store;
  alignas(struct inotify_event) char events[4096];
  ssize_t size = self->inotify < 0 ? 0 : read(self->inotify, events, sizeof events);
  for (ssize_t at = 0; at < size;) {
    const struct inotify_event *event = (const struct inotify_event *)(events + at);
    if (event->mask & (IN_IGNORED | IN_Q_OVERFLOW)) {
      self->writes_watched = false;
      self->write_heard_at = ob_steady_ms();
    }
    at += (ssize_t)(sizeof *event + event->len);
  }
  return size > 0;
}
