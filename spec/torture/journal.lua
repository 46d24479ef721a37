-- What one process saw, in lines of words. Each line is one write, so no kill undoes it.
local uv = require("luv")

local journal = {}

-- Microseconds on a clock that all processes share, and that is never stepped.
function journal.now()
  return math.tointeger(uv.hrtime() // 1000)
end

-- Returns a function that takes a format and its arguments.
function journal.open(dir, role, number)
  local fd = assert(uv.fs_open(("%s/%s-%d"):format(dir, role, number), "a", tonumber("600", 8)))
  return function(format, ...)
    assert(uv.fs_write(fd, format:format(...) .. "\n"))
  end
end

function journal.one_line(text)
  return (tostring(text):gsub("%c", " "))
end

-- Calls `readers[word](rest)` for each whole line, by its first word.
function journal.read(path, readers)
  for line in io.lines(path, "L") do
    local word, rest = line:match("^(%S+) ?(.*)\n")
    if word then
      readers[word](rest)
    end
  end
end

-- The paths of a role's journals, by their numbers.
function journal.list(dir, role)
  local paths = {}
  for name in uv.fs_scandir_next, assert(uv.fs_scandir(dir)) do
    local number = name:match("^" .. role .. "%-(%d+)$")
    if number then
      paths[tonumber(number)] = dir .. "/" .. name
    end
  end
  return paths
end

return journal
