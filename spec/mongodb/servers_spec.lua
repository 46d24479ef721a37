-- Servers that are set up otherwise than the usual one.
local outbox = require("outbox")
local support = require("spec.support")

if not os.getenv("OUTBOX_TEST_MONGODB") then
  return
end
local store = require("spec.support.stores.mongodb")

-- Returns its address and its process.
local function start_server(dir, options)
  local port = support.free_port()
  local script = 'PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/outbox-tools/mongodb/bin; cd "$0";'
    .. " exec mongod --dbpath . --bind_ip 127.0.0.1 --port %d --nounixsocket %s"
  local server = support.spawn({ "sh", "-c", script:format(port, options), dir })
  server:await_output("Waiting for connections")
  return "127.0.0.1:" .. port, server
end

local function initiate(url, address)
  local client <close> = store.connect(url)
  local set = { _id = "spec", members = { { _id = 0, host = address } } }
  store.run(client, "admin", "replSetInitiate", set)
  support.wait_for("a primary", function()
    return store.run(client, "admin", "hello", 1).isWritablePrimary
  end)
end

describe("#mongodb", function()
  it("says that a standalone server needs a replica set", function()
    local dir = support.scratch_dir()
    local url = ("mongodb://%s/outbox"):format(start_server(dir, ""))
    local box, message, code = outbox.open(url, { spool_dir = dir })
    assert.same({ nil, "invalid" }, { box, code })
    assert.matches("replica set.*%-%-replSet", message)
    assert.matches("replica set", select(2, outbox.open(url .. "?replicaSet=spec")))
  end)

  it("follows a set to its next primary, and loses nothing that was flushed", function()
    local servers, members, addresses = {}, {}, {}
    for index = 1, 3 do
      local address, server = start_server(support.scratch_dir(), "--replSet spec")
      servers[address], addresses[index] = server, address
      members[index] = { _id = index, host = address }
    end
    local first <close> = store.connect("mongodb://" .. addresses[1])
    local set = { _id = "spec", members = members, settings = { electionTimeoutMillis = 4000 } }
    store.run(first, "admin", "replSetInitiate", set)
    local url = ("mongodb://%s/outbox?replicaSet=spec"):format(table.concat(addresses, ","))
    local options = { spool_dir = support.scratch_dir(), log = function() end }
    local box <close> = support.wait_for("a primary", function()
      return outbox.open(url, options)
    end)
    local events = support.collect(box, "all", "*")

    for n = 1, 200 do
      box:emit("a", "b", 1, { n = n })
      if n == 100 then
        local primary = support.wait_for("a flush to the primary", function()
          return box:flush() and store.run(first, "admin", "hello", 1).primary
        end)
        servers[primary]:signal("sigkill")
      end
    end
    support.wait_for("the deliveries", function()
      return box:process_batch(200) and box:pending_count() == 0
    end)
    assert.same(support.range(1, 200), support.pluck(events))
  end)

  it("gives up on a frozen server, and stores the events once it thaws", function()
    local dir = support.scratch_dir()
    local address, server = start_server(dir, "--replSet spec")
    local url = ("mongodb://%s/outbox?replicaSet=spec"):format(address)
    initiate("mongodb://" .. address, address)
    local options = { spool_dir = dir .. "/spool", flush_ms = 3600000 }
    assert(assert(outbox.open(url, options)):close())
    local box <close> =
      assert(outbox.open(url .. "&socketTimeoutMS=2000&connectTimeoutMS=500", options))
    server:signal("sigstop")
    box:emit("a", "b", 1, {})
    assert.equal("unavailable", select(3, box:flush()))
    server:signal("sigcont")
    support.wait_for("the flush", function()
      return box:flush()
    end)
    assert.equal(1, box:pending_count())
  end)

  it("speaks TLS, checks the certificate, and keeps the connection across a fork", function()
    local dir = support.scratch_dir()
    support.run(([[
      cd %s && openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=spec -days 1 \
        -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem &&
      cat key.pem ca.pem >both.pem
    ]]):format(support.quote(dir)))
    local address = start_server(
      dir,
      "--replSet spec --tlsMode requireTLS --tlsCertificateKeyFile both.pem --tlsCAFile ca.pem"
        .. " --tlsAllowConnectionsWithoutCertificates"
    )
    local unchecked = ("mongodb://%s/outbox?tls=true"):format(address)
    local url = ("%s&tlsCAFile=%s/ca.pem"):format(unchecked, dir)
    initiate(url, address)
    assert.matches("certificate verify failed", select(2, outbox.open(unchecked)))

    -- A transaction that began anew would show that the child had spoken.
    local program = ([[
      local system, uv = require("spec.system"), require("luv")
      local box <close> = assert(require("outbox").open(%q, { spool_dir = %q }))
      local calls = 0
      assert(box:transaction(function(db)
        calls = calls + 1
        box:emit("a", "b", 1, {}, nil, { transaction = db })
        local child = system.fork()
        if child == 0 then
          uv.kill(uv.os_getpid(), "sigkill")
        end
        system.wait(child)
        box:emit("a", "b", 2, {}, nil, { transaction = db })
      end))
      print(calls, box:pending_count())
    ]]):format(url, dir .. "/spool")
    assert.equal("1\t2\n", support.spawn({ support.lua, "-e", program }):succeed())
  end)
end)
