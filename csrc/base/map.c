/* Open addressing with linear probing, at most half full. */
#include "base/map.h"

static size_t home_of(const ob_map *map, int64_t key) {
  return (size_t)(((uint64_t)key * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & (map->capacity - 1);
}

static size_t slot_of(const ob_map *map, int64_t key) {
  size_t slot = home_of(map, key);
  while (map->entries[slot].number && map->entries[slot].key != key)
    slot = (slot + 1) & (map->capacity - 1);
  return slot;
}

ob_entry ob_map_get(const ob_map *map, int64_t key) {
  return map->count ? map->entries[slot_of(map, key)] : (ob_entry){0};
}

bool ob_map_reserve(ob_arena *arena, ob_map *map, size_t extra) {
  size_t needed = (map->count + extra) * 2;
  if (needed <= map->capacity) return true;
  ob_map grown = {.count = map->count, .capacity = 16};
  while (grown.capacity < needed) grown.capacity *= 2;
  grown.entries = ob_alloc(arena, grown.capacity * sizeof(ob_entry));
  if (!grown.entries) return false;
  memset(grown.entries, 0, grown.capacity * sizeof(ob_entry));
  for (size_t i = 0; i < map->capacity; i++)
    if (map->entries[i].number)
      grown.entries[slot_of(&grown, map->entries[i].key)] = map->entries[i];
  *map = grown;
  return true;
}

/* Closes the gap by moving back each later entry whose probe passes through it. */
static void vacate(ob_map *map, size_t gap) {
  size_t mask = map->capacity - 1;
  for (size_t slot = (gap + 1) & mask; map->entries[slot].number; slot = (slot + 1) & mask) {
    size_t distance = (slot - home_of(map, map->entries[slot].key)) & mask;
    if (distance < ((slot - gap) & mask)) continue;
    map->entries[gap] = map->entries[slot];
    gap = slot;
  }
  map->entries[gap] = (ob_entry){0};
  map->count--;
}

void ob_map_set(ob_arena *arena, ob_map *map, ob_entry entry) {
  if (ob_map_get(map, entry.key).number) {
    size_t slot = slot_of(map, entry.key);
    map->entries[slot] = entry;
    if (!entry.number) vacate(map, slot);
  } else if (entry.number && ob_map_reserve(arena, map, 1)) {
    map->entries[slot_of(map, entry.key)] = entry;
    map->count++;
  }
}

ob_integers ob_map_keys(ob_arena *arena, const ob_map *map) {
  ob_integers keys = {0};
  for (size_t i = 0; i < map->capacity; i++)
    if (map->entries[i].number) ob_push(arena, &keys, map->entries[i].key);
  ob_integers_order(&keys);
  return keys;
}
