-- A Prosody module that announces new and deleted accounts, and delivers on Prosody's own loop.
--
--   plugin_paths = { "/path/to/examples/prosody" }
--   VirtualHost "example.com"
--     modules_enabled = { "outbox" }
--
-- luacheck: read globals prosody, globals module
local outbox = require("outbox")
local server = require("net.server")

local url = module:get_option_string("outbox_url", prosody.paths.data .. "/outbox.db")
local box = assert(outbox.open(url, {
  log = function(level, message)
    module:log(level, "%s", message)
  end,
}))

local function announce(event_type)
  return function(user)
    if user.host == module.host then
      local jid = user.username .. "@" .. user.host
      box:emit(event_type, "user", jid, { jid = jid }, module.host)
    end
  end
end

module:hook("user-registered", announce("user:create"))
module:hook_global("user-deleted", announce("user:delete"))

assert(box:subscribe("audit:" .. module.host, "user:*", function(event)
  module:log("info", "audit: %s %s", event.type, event.payload.jid)
end, { tenant = module.host }))

local function step()
  assert(box:step())
  return box:timeout() -- a timer's result is the time until its next call
end

local watcher = server.watchfd(box:pollfd(), step)
module:add_timer(0, step)

function module.unload()
  watcher:close()
  box:close()
end
