local support = require("spec.support")

local USE = [[
  local box <close> = assert(require("outbox").open(arg[1], { spool_dir = "spool" }))
  box:subscribe("s", "*", function(event) print(event.payload.title) end)
  box:emit("entry:create", "entry", 1, { title = "installed" })
  box:process_batch()
]]

local LIBRARIES = { postgres = "libpq", mariadb = "libmariadb", mongodb = "libmongoc" }

support.on_each_store("a server's rock #uninstrumented", function(new_place, name)
  if not LIBRARIES[name] then
    return
  end

  it("is asked for by name, and installs beside a core that does not link its library", function()
    local place = new_place()
    local function run(commands)
      local clean = "unset LUA_PATH_5_4 LUA_CPATH_5_4 MAKEFLAGS SANITIZE BUILD"
      return support.shell(("%s; cd %s; %s"):format(clean, place.dir, commands))
    end
    local luarocks = "luarocks --lua-version 5.4 --tree tree"
    local function install(rock)
      local make = "%s make rockspec/%s-dev-1.rockspec --deps-mode=none CFLAGS=-O0"
      local output, status = run(make:format(luarocks, rock))
      assert(status == 0, output)
    end
    local use = ('eval "$(%s path)"; lua5.4 use.lua %s'):format(luarocks, support.quote(place.url))
    local core, module = "tree/lib/lua/5.4/outbox/core.so", "tree/lib/lua/5.4/outbox/store/%s.so"
    support.shell("cp -R Makefile bin csrc lua rockspec " .. place.dir)
    support.write_file(place.dir .. "/use.lua", USE)

    install("outbox")
    assert.matches("install outbox-" .. name, run(use), 1, true)
    install("outbox-" .. name)
    assert.same({ "installed\n", 0 }, { run(use) })
    assert.matches(LIBRARIES[name], (run("ldd " .. module:format(name))))
    assert.is_nil(run("ldd " .. core):find(LIBRARIES[name]))
    local symbols = run("nm -D --defined-only --format=just-symbols " .. module:format(name))
    assert.equal(("luaopen_outbox_store_%s\n"):format(name), symbols)
  end)
end)
