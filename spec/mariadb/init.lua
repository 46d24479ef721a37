-- What the specs of the MariaDB store share.
local support = require("spec.support")

local mariadb = {}

-- Defines the specs only when there is a server.
function mariadb.describe(title, define)
  if os.getenv("OUTBOX_TEST_MARIADB") then
    require("busted").describe(title .. " on #mariadb", define)
  end
end

-- A place with `sql(statement)`, which returns rows, and `connect()`, which opens a session.
function mariadb.place()
  local place = support.place("mariadb")
  function place.sql(statement)
    return place.store.query(place.url, statement)
  end
  function place.connect()
    local connection = place.store.connect(place.url)
    return function(statement)
      local cursor = assert(connection:execute(statement))
      if type(cursor) == "userdata" then
        return cursor:fetch(), cursor:close()
      end
    end,
      connection
  end
  return place
end

-- Changes one of the server's variables until the spec ends. `value` is SQL.
function mariadb.set_global(name, value)
  local store, url = require("spec.support.stores.mariadb"), os.getenv("OUTBOX_TEST_MARIADB")
  local before = store.query(url, ("SELECT @@GLOBAL.%s AS value"):format(name))[1].value
  store.query(url, ("SET GLOBAL %s = %s"):format(name, value))
  support.defer(function()
    local literal = tonumber(before) and before or "'" .. before .. "'"
    store.query(url, ("SET GLOBAL %s = %s"):format(name, literal))
  end)
end

-- The statement with which any program emits { n = n }.
function mariadb.emit_sql(n)
  return (
    "INSERT INTO svelty_outbox_intake (eventType, aggregateType, aggregateId, payload)"
    .. " VALUES ('t', 'entry', '1', JSON_OBJECT('n', %s))"
  ):format(n)
end

return mariadb
