-- Cleaning up, files, commands and waiting. The rest of `support` is built on these.
local uv = require("luv")

local support = { skipped = {} }

-- A sanitizer's runtime goes to the Lua programs that the specs start, and to no other program.
support.preload = os.getenv("LD_PRELOAD")
uv.os_unsetenv("LD_PRELOAD")

local deferred = {}

function support.defer(fn)
  deferred[#deferred + 1] = fn
end

function support.clean_up()
  while #deferred > 0 do
    table.remove(deferred)()
  end
end

function support.quote(word)
  return "'" .. word:gsub("'", "'\\''") .. "'"
end

-- Returns the command's output, standard error included, and its exit status.
function support.shell(command)
  local pipe = assert(io.popen("(" .. command .. ") 2>&1"))
  local output = pipe:read("a")
  return output, select(3, pipe:close())
end

-- Returns the command's output, and fails unless it ends well.
function support.run(command)
  local output, status = support.shell(command)
  assert(status == 0, output)
  return output
end

-- Whether that program is installed. If not, its specs are skipped, but never in CI.
function support.is_installed(program)
  local found = select(2, support.shell("command -v " .. program)) == 0
  if not found then
    assert(os.getenv("CI") ~= "true", program .. " is not installed")
    table.insert(
      support.skipped,
      ("the specs that need %s, which is not installed"):format(program)
    )
  end
  return found
end

function support.scratch_dir()
  local dir = assert(uv.fs_realpath(assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/outbox-spec-XXXXXX"))))
  support.defer(function()
    support.shell("rm -rf " .. support.quote(dir))
  end)
  return dir
end

-- nil if there is no such file.
function support.read_file(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a")
end

function support.write_file(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
end

function support.lines_of(path)
  local lines = {}
  for line in (support.read_file(path) or ""):gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line
  end
  return lines
end

function support.setenv(name, value)
  local before = os.getenv(name)
  uv.os_setenv(name, value)
  support.defer(function()
    return before and uv.os_setenv(name, before) or uv.os_unsetenv(name)
  end)
end

support.sleep = uv.sleep

-- Below the range from which the system gives ports to outgoing connections.
function support.free_port()
  while true do
    local socket, port = uv.new_tcp(), 20000 + string.unpack("H", uv.random(2)) % 12000
    local is_free = socket:bind("127.0.0.1", port) and socket:listen(1, error)
    socket:close()
    uv.run("nowait")
    if is_free then
      return port
    end
  end
end

-- Polls until `condition` returns something, and returns that. The limit only ends a hang.
function support.wait_for(what, condition, limit_ms)
  local deadline = uv.hrtime() + (limit_ms or 120000) * 1e6
  repeat
    local result = condition()
    if result then
      return result
    end
    uv.sleep(5)
  until uv.hrtime() > deadline
  error("gave up waiting for " .. what, 2)
end

return support
