#include "webhook/sockets.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* A descriptor's state is the events that epoll watches it for, and these. */
enum {
  EVENTS = EPOLLIN | EPOLLOUT,
  OURS = 1 << 16,
  UNWANTED = 1 << 17, /* still watched, until it stirs */
};

bool ob_sockets_init(ob_sockets *self, ob_error *error) {
  *self = (ob_sockets){epoll_create1(EPOLL_CLOEXEC), .arena.error = &self->error};
  return self->epoll >= 0 || ob_fail_errno(error, "create", "an epoll instance");
}

void ob_sockets_free(ob_sockets *self) {
  for (size_t i = 0; i < self->states.capacity; i++)
    if (self->states.entries[i].number & OURS) close((int)self->states.entries[i].key);
  if (self->epoll >= 0) close(self->epoll);
  ob_arena_free(&self->arena);
}

static int64_t state_of(const ob_sockets *self, int descriptor) {
  return ob_map_get(&self->states, descriptor).number;
}

static bool change(ob_sockets *self, int descriptor, int64_t state) {
  int64_t before = state_of(self, descriptor) & EVENTS, after = state & EVENTS;
  int operation = !after ? EPOLL_CTL_DEL : before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  struct epoll_event event = {(uint32_t)after, {.fd = descriptor}};
  if (state && !ob_map_reserve(&self->arena, &self->states, 1)) return false;
  if (before != after && epoll_ctl(self->epoll, operation, descriptor, &event) && after)
    return false;
  ob_map_set_number(&self->arena, &self->states, descriptor, state);
  return true;
}

int ob_sockets_open(ob_sockets *self, int family, int type, int protocol) {
  int opened = socket(family, type | SOCK_CLOEXEC, protocol);
  if (opened < 0 || change(self, opened, OURS)) return opened;
  close(opened);
  errno = ENOMEM;
  return -1;
}

int ob_sockets_close(ob_sockets *self, int socket) {
  change(self, socket, 0);
  return close(socket);
}

/* A kept connection is soon wanted again, and two calls to epoll for each request are dear. */
bool ob_sockets_watch(ob_sockets *self, int descriptor, uint32_t events) {
  int64_t state = state_of(self, descriptor);
  bool lingers = !events && state == (OURS | EPOLLIN);
  return change(self, descriptor, lingers ? state | UNWANTED : (state & OURS) | events);
}

void ob_sockets_wait(ob_sockets *self, int timeout_ms) {
  int count = epoll_wait(self->epoll, self->ready, OB_MOST_READY, timeout_ms);
  self->ready_count = 0;
  for (int i = 0; i < count; i++) {
    int descriptor = self->ready[i].data.fd;
    if (state_of(self, descriptor) & UNWANTED) change(self, descriptor, OURS);
    else self->ready[self->ready_count++] = self->ready[i];
  }
}
