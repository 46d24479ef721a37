/* A hash map from integers to integers or pointers, in an arena. */
#pragma once

#include "base/arena.h"

/* A zero value means that the key is absent. */
typedef struct {
  int64_t key;
  union {
    int64_t number;
    void *pointer;
  };
} ob_entry;

/* A zeroed map is empty. */
typedef struct {
  ob_entry *entries;
  size_t count, capacity;
} ob_map;

/* The entry, which is zeroed if the key is absent. */
ob_entry ob_map_get(const ob_map *map, int64_t key);

/* Replaces the entry with the same key. A zero value removes it. */
void ob_map_set(ob_arena *arena, ob_map *map, ob_entry entry);

/* Whether `extra` more keys now fit without allocating. */
bool ob_map_reserve(ob_arena *arena, ob_map *map, size_t extra);

/* In ascending order. */
ob_integers ob_map_keys(ob_arena *arena, const ob_map *map);

static inline void ob_map_set_number(ob_arena *arena, ob_map *map, int64_t key, int64_t number) {
  ob_map_set(arena, map, (ob_entry){.key = key, .number = number});
}

static inline void ob_map_set_pointer(ob_arena *arena, ob_map *map, int64_t key, void *pointer) {
  ob_entry entry = {.key = key, .number = 0};
  entry.pointer = pointer;
  ob_map_set(arena, map, entry);
}
