-- A proxy in front of a place's server, which loses replies on request.
--
-- Orders are files in its directory, so each holds from the moment it is given: `countdown` has a
-- byte for each reply up to the one to drop, and then becomes `refusing`; `frozen` silences it.
local support = require("spec.support")

local Proxy = {}
Proxy.__index = Proxy

-- Drops the `number`th reply from now, closes its connection, and refuses new ones.
function Proxy:drop_reply(number)
  support.write_file(self.dir .. "/next", ("."):rep(number))
  assert(os.rename(self.dir .. "/next", self.dir .. "/countdown"))
end

-- Calls off a drop that is still to come. If it has come, waits until the server is done with that
-- connection, and returns true.
function Proxy:has_dropped()
  if os.remove(self.dir .. "/countdown") then
    return false
  end
  return support.wait_for("the server to close the connection", function()
    return os.remove(self.dir .. "/dropped")
  end)
end

-- Passes nothing on, and closes nothing.
function Proxy:freeze()
  support.write_file(self.dir .. "/frozen", "")
end

function Proxy:mend()
  os.remove(self.dir .. "/refusing")
  os.remove(self.dir .. "/frozen")
end

-- Its `place` is the same place, reached through the proxy.
return function(place)
  local dir, server_port = support.scratch_dir(), place.url:match("127%.0%.0%.1:(%d+)")
  local process = support.spawn({ support.lua, "spec/support/proxy_server.lua", dir, server_port })
  process:await_output("\n")
  local port = assert(process:output():match("^port (%d+)"), process:output())
  local through = place:at((place.url:gsub("127%.0%.0%.1:%d+", "127.0.0.1:" .. port)))
  return setmetatable({ dir = dir, place = through }, Proxy)
end
