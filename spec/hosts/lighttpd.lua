-- Starts the example CMS under lighttpd, on loopback, until the spec ends.
local socket = require("socket")
local support = require("spec.support")

local lighttpd = {}

local START = "cd examples/lighttpd"
  .. " && PATH=$PATH:/usr/sbin LD_PRELOAD=$PRELOAD exec lighttpd -D -f lighttpd.conf"

function lighttpd.connect(process, port)
  return support.wait_for("a server to listen", function()
    assert(not process:has_ended(), process:output())
    return (socket.connect("127.0.0.1", port))
  end)
end

-- Returns { port, user, password, data, url, process }, where `url` is the outbox's.
function lighttpd.start()
  local data, port = support.scratch_dir(), support.free_port()
  local site = { port = port, user = "admin", password = "spec", data = data }
  site.url = data .. "/outbox.db"
  support.write_file(data .. "/admins", site.user .. ":" .. site.password .. "\n")
  site.process = support.spawn({
    "sh",
    "-c",
    START,
  }, { CMS_DATA = data, CMS_PORT = tostring(port), PRELOAD = support.preload })
  lighttpd.connect(site.process, port):close()
  return site
end

return lighttpd
