-- A receiver on loopback, in a process of its own: server.lua DIRECTORY BEHAVIOUR [PORT]
-- It reads HTTP by hand, so that it can misbehave, and notes each request in DIRECTORY/requests.
--
-- BEHAVIOUR is the body of a Lua function of `request` and `flag(name)`. It returns a status, or
-- { status, headers, body, delay_ms }, or a function that gets the socket, or nothing to hang.
local cjson = require("cjson")
local uv = require("luv")

local dir, behaviour, port = ...
local behave = assert(load("local request, flag = ... " .. behaviour))
local log = assert(io.open(dir .. "/requests", "a"))
local connections, requests, unanswered = 0, 0, 0
uv.new_signal():start("sigpipe", function() end)

local function flag(name)
  return uv.fs_stat(dir .. "/" .. name) ~= nil
end

local function respond(socket, reply)
  local lines, body = { ("HTTP/1.1 %d Status"):format(reply.status or 200) }, reply.body or ""
  for name, value in pairs(reply.headers or {}) do
    lines[#lines + 1] = name .. ": " .. value
  end
  lines[#lines + 1] = ("Content-Length: %d\r\n\r\n%s"):format(#body, body)
  unanswered = unanswered - 1
  socket:write(table.concat(lines, "\r\n"))
end

local function serve(socket, request)
  requests, unanswered = requests + 1, unanswered + 1
  request.number, request.unanswered = requests, unanswered
  log:write(cjson.encode(request), "\n"):flush()
  local reply = behave(request, flag)
  if type(reply) == "function" then
    reply(socket)
  elseif type(reply) == "number" then
    respond(socket, { status = reply })
  elseif reply then
    uv.new_timer():start(reply.delay_ms or 0, 0, function()
      respond(socket, reply)
    end)
  end
end

local function read_head(head)
  local request = { headers = {}, head = head }
  request.method, request.path = head:match("^(%S+) (%S+)")
  for name, value in head:gmatch("\n([^:\r\n]+): *([^\r\n]*)") do
    request.headers[name:lower()] = value
  end
  return request, tonumber(request.headers["content-length"] or 0)
end

local function attend(socket)
  connections = connections + 1
  local connection, input = connections, ""
  socket:read_start(function(_, data)
    if not data then
      return socket:is_closing() or socket:close()
    end
    input = input .. data
    local ending = input:find("\r\n\r\n", 1, true)
    local request, length = read_head(input:sub(1, ending or 0))
    if ending and #input >= ending + 3 + length then
      request.body, request.connection = input:sub(ending + 4, ending + 3 + length), connection
      input = input:sub(ending + 4 + length)
      serve(socket, request)
    end
  end)
end

local server = uv.new_tcp()
assert(server:bind("127.0.0.1", tonumber(port or 0)))
assert(server:listen(4096, function()
  local socket = uv.new_tcp()
  if server:accept(socket) then
    attend(socket)
  end
end))
io.stdout:write(("port %d.\n"):format(server:getsockname().port)):flush()
uv.run()
