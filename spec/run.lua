-- Runs busted under this very interpreter; the `busted` command may default to another Lua.
require("busted.runner")({ standalone = false })
