local support = require("spec.support")

if not os.getenv("OUTBOX_TEST_MONGODB") then
  return
end

describe("the rock for #mongodb #uninstrumented", function()
  it("is asked for while it is missing, and then opens the store", function()
    local place = support.place("mongodb")
    local program =
      'print(select(3, require("outbox").open(%q, { spool_dir = "spool" })) or "open")'
    support.write_file(place.dir .. "/use.lua", program:format(place.url))
    local output, status = support.shell(([[
      set -e; unset LUA_PATH_5_4 LUA_CPATH_5_4 MAKEFLAGS SANITIZE BUILD
      cp -R Makefile bin csrc lua rockspec %s; cd %s
      rocks() { luarocks --lua-version 5.4 --tree tree "$@"; }
      eval "$(rocks path)"
      for rock in outbox outbox-mongodb; do
        rocks make --deps-mode=none rockspec/$rock-dev-1.rockspec CFLAGS=-O0 >log 2>&1 || cat log
        lua5.4 use.lua
      done
    ]]):format(support.quote(place.dir), support.quote(place.dir)))
    assert.same({ "not_installed\nopen\n", 0 }, { output, status })
  end)
end)
