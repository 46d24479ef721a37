-- For a process of its own, before it loads `outbox`: puts the faulty build in the module's place.
local uv = require("luv")

local library = assert(package.searchpath("faulty.core", package.cpath))
package.preload["outbox.core"] = assert(package.loadlib(library, "luaopen_outbox_core"))

local rig = assert(package.loadlib(library, "luaopen_faults"))()

function rig.files_in(dir)
  local names, scan = {}, uv.fs_scandir(dir)
  for name in scan and uv.fs_scandir_next or next, scan or {} do
    names[#names + 1] = name
  end
  return names
end

-- Makes `to` hold the files of `from`, and nothing else. `rename` may pass over a file by nil.
function rig.mirror(from, to, rename)
  uv.fs_mkdir(to, tonumber("700", 8))
  for _, name in ipairs(rig.files_in(to)) do
    assert(os.remove(to .. "/" .. name))
  end
  for _, name in ipairs(from and rig.files_in(from) or {}) do
    local new_name = not rename and name or rename and rename(name)
    if new_name then
      assert(uv.fs_copyfile(from .. "/" .. name, to .. "/" .. new_name))
    end
  end
end

-- Calls `try(n)` for n = 1, 2, ... until its fault no longer strikes, and prints how many did.
-- It takes steps of `stride` on average.
function rig.sweep(stride, try)
  math.randomseed(stride)
  local n, count = 1, 0
  while true do
    local passed, struck = xpcall(try, debug.traceback, n)
    if not passed then
      error(("at fault %d: %s"):format(n, struck), 0)
    elseif not struck then
      return print(("%d faults"):format(count))
    end
    n, count = n + math.random(2 * stride - 1), count + 1
  end
end

local sqlite = require("luasql.sqlite3").sqlite3()

-- Runs one statement, and returns the first column of its rows.
function rig.query(path, sql)
  local connection, values = assert(sqlite:connect(path)), {}
  local cursor = assert(connection:execute(sql))
  while type(cursor) == "userdata" do
    local value = cursor:fetch()
    values[#values + 1], cursor = value, value and cursor
  end
  connection:close()
  return values
end

return rig
