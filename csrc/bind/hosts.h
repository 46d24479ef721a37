/* The parts of the binding that serve hosts. Each adds to the box's methods, on top of the stack.
 */
#pragma once

#include "bind/bind.h"

void ob_lua_add_literals(lua_State *L);
void ob_lua_add_polling(lua_State *L);
