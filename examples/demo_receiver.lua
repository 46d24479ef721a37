-- The other end of the demo's webhook: just enough of an HTTP server, on luv and loopback.
local uv = require("luv")

local function read_request(input)
  local head, body = input:match("^(.-\r\n)\r\n(.*)$")
  local headers = {}
  for name, value in (head or ""):gmatch("\n([^:]+): ([^\r]*)") do
    headers[name:lower()] = value
  end
  if head and #body >= tonumber(headers["content-length"] or 0) then
    return headers, body
  end
end

-- `handle(headers, body)` returns the status to answer with. Returns the server's URL.
return function(handle)
  local server = uv.new_tcp()
  assert(server:bind("127.0.0.1", 0))
  assert(server:listen(32, function()
    local client, input = uv.new_tcp(), ""
    server:accept(client)
    client:read_start(function(_, data)
      if not data then
        return client:close()
      end
      input = input .. data
      local headers, body = read_request(input)
      if headers then
        input = ""
        client:write(("HTTP/1.1 %d \r\nContent-Length: 0\r\n\r\n"):format(handle(headers, body)))
      end
    end)
  end))
  return ("http://127.0.0.1:%d/hooks"):format(server:getsockname().port)
end
