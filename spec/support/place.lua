-- A place is one empty store, with a scratch directory beside it.
local outbox = require("outbox")
local support = require("spec.support.basics")

local Place = {}
Place.__index = Place

-- Opens a box. Its log lines collect in `place.log`, as { level, message, fields }.
function Place:open(options)
  options = options or {}
  options.spool_dir = options.spool_dir or self.spool_dir
  options.log = options.log
    or function(level, message, fields)
      table.insert(self.log, { level = level, message = message, fields = fields })
    end
  local box = assert(outbox.open(self.url, options))
  support.defer(function()
    box:close()
  end)
  return box
end

-- The log lines that hold this text.
function Place:logged(text)
  local found = {}
  for _, line in ipairs(self.log) do
    found[#found + 1] = line.message:find(text, 1, true) and line or nil
  end
  return found
end

local PRELUDE = [[
local outbox, uv, system = require("outbox"), require("luv"), require("spec.system")
local url, dir, spool_dir = %q, %q, %s
local function open(options)
  options = options or {}
  options.spool_dir = options.spool_dir or spool_dir
  return assert(outbox.open(url, options))
end
local function note(name, ...)
  local file <close> = assert(io.open(dir .. "/" .. name, "a"))
  file:write(table.concat({ ... }, " ") .. "\n")
end
local function die() uv.kill(uv.os_getpid(), "sigkill") end
io.stdout:setvbuf("line")
]]

-- Runs Lua code in a process of its own. It has `outbox`, `uv`, `system`, `url`, `dir`,
-- `open(options)`, `die()`, and `note(name, ...)`, which adds a line to `place:notes(name)`.
function Place:start(code, env)
  local path = support.scratch_dir() .. "/program.lua"
  local spool_dir = self.spool_dir and ("%q"):format(self.spool_dir) or "nil"
  support.write_file(path, PRELUDE:format(self.url, self.dir, spool_dir):gsub("\n", " ") .. code)
  return support.spawn({ support.lua, path }, env)
end

function Place:notes(name)
  return support.lines_of(self.dir .. "/" .. name)
end

function Place:await_notes(name, count)
  return support.wait_for(("%d notes of %s"):format(count, name), function()
    local notes = self:notes(name)
    return #notes >= count and notes
  end)
end

-- The same place, by another URL.
function Place:at(url)
  return setmetatable({ url = url }, { __index = self })
end

-- The rows of the svelty_outbox view, read as any other program would, in order of `_id`.
function Place:view()
  return self.store.view(self)
end

-- Inserts a row into svelty_outbox_intake, as any other program would. Its values are strings.
function Place:insert_intake(row)
  return self.store.insert_intake(self, row)
end

-- A store's support module has `create(place)`, which sets `url` and maybe `spool_dir`, and
-- `view(place)` and `insert_intake(place, row)`.
function support.place(store_name)
  local store = require("spec.support.stores." .. (store_name or "sqlite"))
  local place = setmetatable({ store = store, dir = support.scratch_dir(), log = {} }, Place)
  store.create(place)
  return place
end
