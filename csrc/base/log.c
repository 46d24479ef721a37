#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/thread.h"

enum { LONGEST_MESSAGE = 1024, MOST_WAITING = 16384 };

const char *ob_level_name(ob_level level) {
  return level == OB_INFO ? "info" : level == OB_WARN ? "warn" : "error";
}

void ob_log_init(ob_log *log, bool collected) {
  *log = (ob_log){.collected = collected, .bell = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void ob_log_destroy(ob_log *log) {
  while (log->waiting) ob_log_drop(log);
  pthread_mutex_destroy(&log->lock);
}

static bool collect(ob_log *log, ob_level level, ob_topic topic, ob_text message) {
  if (log->waiting >= MOST_WAITING) return false;
  ob_line *line =
      malloc(sizeof *line + topic.subscription.size + topic.event_id.size + message.size);
  if (!line) return false;
  char *cursor = line->bytes;
  *line = (ob_line){.level = level};
  line->topic.subscription = ob_text_place(&cursor, topic.subscription);
  line->topic.event_id = ob_text_place(&cursor, topic.event_id);
  line->message = ob_text_place(&cursor, message);

  pthread_mutex_lock(&log->lock);
  *(log->first ? &log->last->next : &log->first) = line;
  log->last = line;
  if (!log->waiting++ && log->bell >= 0) ob_bell_ring(log->bell);
  pthread_mutex_unlock(&log->lock);
  return true;
}

/* Messages quote users' text, which must not start a line or steer a terminal. */
static void blank_controls(char *message, size_t size) {
  for (size_t i = 0; i < size; i++) {
    unsigned char byte = (unsigned char)message[i];
    if (byte < 0x20 || byte == 0x7F) message[i] = ' ';
    if (byte == 0xC2 && (unsigned char)message[i + 1] < 0xA0) message[i] = message[i + 1] = ' ';
  }
}

void ob_say(ob_log *log, ob_level level, ob_topic topic, const char *format, ...) {
  char raw[LONGEST_MESSAGE], clean[LONGEST_MESSAGE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(raw, sizeof raw, format, arguments);
  va_end(arguments);
  ob_text message = ob_utf8_repair(ob_text_of(raw), clean, sizeof clean);
  blank_controls(clean, message.size);

  /* A line that cannot wait is still not lost. */
  if (log->collected && collect(log, level, topic, message)) return;
  if (level > OB_INFO)
    fprintf(stderr, "outbox: %s: %.*s\n", ob_level_name(level), OB_SHOW(message));
}

const ob_line *ob_log_peek(ob_log *log) {
  pthread_mutex_lock(&log->lock);
  const ob_line *line = log->first;
  pthread_mutex_unlock(&log->lock);
  return line;
}

void ob_log_drop(ob_log *log) {
  pthread_mutex_lock(&log->lock);
  ob_line *line = log->first;
  if (line) {
    log->first = line->next;
    log->waiting--;
  }
  pthread_mutex_unlock(&log->lock);
  free(line);
}
