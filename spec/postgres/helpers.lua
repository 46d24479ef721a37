-- What the specs of PostgreSQL's own share.
local support = require("spec.support")
local uv = require("luv")

local helpers = {}

-- Like `describe`, but only where there is a server. `define` gets the store's support module.
function helpers.describe(title, define)
  if os.getenv("OUTBOX_TEST_POSTGRES") then
    require("busted").describe(title .. " on #postgres", function()
      define(require("spec.support.stores.postgres"))
    end)
  end
end

-- The same place, by a URL with more parameters.
function helpers.with(place, parameters)
  return place:at(place.url .. (place.url:find("?") and "&" or "?") .. parameters)
end

-- The first column of the first row.
function helpers.value(place, sql)
  return select(2, next(place.store.query(place.url, sql)[1] or {}))
end

-- The server's processes that serve boxes in this place, and of which `condition` holds.
function helpers.backends(place, condition)
  local sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
    .. " AND application_name = 'outbox' AND %s"
  local pids = {}
  for index, row in ipairs(place.store.query(place.url, sql:format(condition or "true"))) do
    pids[index] = row.pid
  end
  return pids
end

-- Points this spec at a server of its own, which it may configure. Returns its data directory.
function helpers.own_server()
  local dir = support.scratch_dir()
  support.shell("chmod 711 " .. dir)
  support.setenv("OUTBOX_SERVERS_DIR", dir)
  support.defer(function()
    support.shell("bin/server-postgres down")
  end)
  local output = support.shell("bin/server-postgres up")
  support.setenv("OUTBOX_TEST_POSTGRES", (assert(output:match("POSTGRES=(%S+)"), output)))
  return dir .. "/postgres/data"
end

-- Stops a process of the spec's own server. Returns the function that resumes it.
function helpers.freeze(pid)
  assert(uv.kill(pid, "sigstop"))
  local function thaw()
    uv.kill(pid, "sigcont")
  end
  support.defer(thaw)
  return thaw
end

helpers.INSERT = "INSERT INTO svelty_outbox_intake (eventType, aggregateType, aggregateId, payload)"

-- The statement that emits { n = n }.
function helpers.insert(n)
  return ("%s VALUES ('t', 'entry', 1, json_build_object('n', %d))"):format(helpers.INSERT, n)
end

return helpers
