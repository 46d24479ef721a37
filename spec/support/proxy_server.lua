-- A proxy between two ports on loopback, in a process of its own: proxy_server.lua DIRECTORY PORT
-- It knows no protocol, and takes its orders from the files that proxy.lua describes.
local uv = require("luv")

local dir, server_port = arg[1], math.tointeger(tonumber(arg[2]))
uv.new_signal():start("sigpipe", function() end)

local function exists(name)
  return uv.fs_stat(dir .. "/" .. name) ~= nil
end

-- Whether this reply is the one to drop.
local function count_down()
  local path = dir .. "/countdown"
  local file = uv.fs_open(path, "r+", 0)
  if not file then
    return false
  end
  local left = uv.fs_fstat(file).size - 1
  uv.fs_ftruncate(file, left)
  uv.fs_close(file)
  return left == 0 and uv.fs_rename(path, dir .. "/refusing")
end

local function close(socket)
  if not socket:is_closing() then
    socket:close()
  end
end

local function relay(client, server)
  local asked, dropped = false, false
  client:read_start(function(_, bytes)
    asked = true
    if not bytes then
      close(client)
      server:shutdown()
    elseif not exists("frozen") then
      server:write(bytes)
    end
  end)
  server:read_start(function(_, bytes)
    if not bytes then
      close(server)
      close(client)
      return dropped and io.open(dir .. "/dropped", "w"):close()
    elseif asked and not client:is_closing() and count_down() then
      -- The server gets to finish all that it was asked.
      dropped = true
      close(client)
      server:shutdown()
    elseif not client:is_closing() and not exists("frozen") then
      client:write(bytes)
    end
    asked = false
  end)
end

local listener = uv.new_tcp()
assert(listener:bind("127.0.0.1", 0))
assert(listener:listen(128, function()
  local client, server = uv.new_tcp(), uv.new_tcp()
  listener:accept(client)
  client:nodelay(true)
  server:nodelay(true)
  server:connect("127.0.0.1", server_port, function(problem)
    if problem or exists("refusing") then
      close(client)
      close(server)
    else
      relay(client, server)
    end
  end)
end))
io.stdout:write("port ", listener:getsockname().port, "\n"):flush()
uv.run()
