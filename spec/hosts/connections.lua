-- Hosts' connections, through each driver and in each of its modes, with one interface.
local connections = {}

local DBI_DRIVERS = { sqlite = "SQLite3", postgres = "PostgreSQL", mariadb = "MySQL" }
local LUASQL_DRIVERS = { sqlite = "sqlite3", postgres = "postgres", mariadb = "mysql" }

-- The arguments of `connect`, which both drivers take in this order.
local function arguments_for(store, url)
  if store == "sqlite" then
    return url
  end
  local user, password, host, port, database =
    url:match("^%a+://([^:@]*):?([^@]*)@([^:/]+):(%d+)/([^?]+)")
  return database, user, password, host, tonumber(port)
end

local environments = {}

-- `run(sql)` returns the first value of a query or the count of changed rows, or nil and a message.
function connections.luasql(store, url)
  local name = LUASQL_DRIVERS[store]
  environments[name] = environments[name] or require("luasql." .. name)[name]()
  local raw = assert(environments[name]:connect(arguments_for(store, url)))
  local host = { raw = raw, handle = raw }
  function host.run(sql)
    local result, message = raw:execute(sql)
    if type(result) ~= "userdata" then
      return result, message
    end
    local value = result:fetch()
    result:close()
    return value
  end
  return host
end

function connections.luadbi_by_default(store, url)
  local raw = assert(require("DBI").Connect(DBI_DRIVERS[store], arguments_for(store, url)))
  local host = { raw = raw, handle = raw, always_open = true }
  function host.run(sql)
    local statement, message = raw:prepare(sql)
    if not statement then
      return nil, message
    end
    local result
    result, message = statement:execute()
    if result and (sql:find("^SELECT") or sql:find("^PRAGMA")) then
      result = (statement:fetch(false) or {})[1]
    elseif result then
      result = statement:affected()
    end
    statement:close()
    return result or nil, message
  end
  return host
end

function connections.luadbi_with_autocommit(store, url)
  local host = connections.luadbi_by_default(store, url)
  host.raw:autocommit(true)
  host.always_open = false
  return host
end

-- The least that an adapter table can be.
function connections.adapter(store, url)
  local host = connections.luasql(store, url)
  host.handle = { execute = require("outbox.drivers.luasql")(host.raw).execute }
  return host
end

connections.KINDS = { "luasql", "luadbi_by_default", "luadbi_with_autocommit", "adapter" }

return connections
