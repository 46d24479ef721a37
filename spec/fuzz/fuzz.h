/* What the fuzzers share. Each checks a property of the answers, beside the sanitizers' checks. */
#pragma once

#include <assert.h>
#include <lauxlib.h>
#include <lua.h>
#include <stdio.h>

#include "base/arena.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline ob_text text_of(const uint8_t *data, size_t size) {
  return (ob_text){(const char *)data, size};
}

static inline void expect_lua_success(lua_State *L, int status) {
  if (status == LUA_OK) return;
  fprintf(stderr, "%s\n", lua_tostring(L, -1));
  abort();
}

/* Passes the input to the function on top of the stack, which stays there. */
static inline void try_in_lua(lua_State *L, const uint8_t *data, size_t size) {
  lua_pushvalue(L, -1);
  lua_pushlstring(L, (const char *)data, size);
  expect_lua_success(L, lua_pcall(L, 1, 0, 0));
}
