local support = require("spec.support")

local USE = [[
  local box <close> = assert(require("outbox").open("outbox.db"))
  box:subscribe("s", "*", function(event) print(event.payload.title) end)
  box:emit("entry:create", "entry", 1, { title = "installed" })
  box:process_batch()
]]

describe("the rock #uninstrumented", function()
  local dir

  local function run(commands)
    local clean = "unset LD_PRELOAD LUA_PATH_5_4 LUA_CPATH_5_4 MAKEFLAGS SANITIZE BUILD; set -e"
    return support.run(("%s; cd %s; %s"):format(clean, dir, commands))
  end

  local function luarocks(arguments)
    return ("luarocks --lua-version 5.4 --tree %s/tree %s --deps-mode=none CFLAGS=-O0"):format(
      dir,
      arguments
    )
  end

  local function use()
    support.write_file(dir .. "/use.lua", USE)
    return run('eval "$(luarocks --lua-version 5.4 --tree tree path)"; lua5.4 use.lua')
  end

  -- A repository of just what a user would fetch.
  before_each(function()
    dir = support.scratch_dir()
    local copy = "mkdir %s/outbox && cp -R Makefile bin csrc lua rockspec %s/outbox"
    support.run(copy:format(dir, dir))
    run("cd outbox; git init -q; git add .; git -c user.name=spec -c user.email=spec commit -qm x")
  end)

  it("installs from a checkout, and exports only its entry point", function()
    run("cd outbox; " .. luarocks("make rockspec/outbox-dev-1.rockspec"))
    assert.equal("installed\n", use())
    assert.matches("<html", run("tree/bin/outbox --db outbox.db report"))
    local symbols =
      run("nm -D --defined-only --format=just-symbols tree/lib/lua/5.4/outbox/core.so")
    assert.equal("luaopen_outbox_core\n", symbols)
  end)

  it("installs from a packed rock", function()
    run("make -s -C outbox rock; mv outbox/build/outbox-dev-1.src.rock .; rm -rf outbox")
    run(luarocks("install outbox-dev-1.src.rock"))
    assert.equal("installed\n", use())
  end)

  it("installs from a git URL", function()
    run(("make -s -C outbox rockspecs URL=git+file://%s/outbox"):format(dir))
    run(luarocks("install outbox/build/outbox-dev-1.rockspec"))
    assert.equal("installed\n", use())
  end)
end)
