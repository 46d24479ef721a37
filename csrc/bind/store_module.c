/* The module `outbox.store.NAME` of a store that is a rock of its own: just its driver's address.
 * It is compiled once for each, with OB_STORE defined as that name. */
#include <lua.h>

#include "store/store.h"

#define JOIN(before, name, after) before##name##after
#define NAMED(before, name, after) JOIN(before, name, after)
#define DRIVER NAMED(ob_, OB_STORE, _driver)
#define OPEN NAMED(luaopen_outbox_store_, OB_STORE, )

extern const ob_driver DRIVER;

__attribute__((visibility("default"))) int OPEN(lua_State *L);

int OPEN(lua_State *L) {
  lua_pushlightuserdata(L, (void *)&DRIVER);
  return 1;
}
