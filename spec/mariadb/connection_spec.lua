local mariadb = require("spec.mariadb")
local new_proxy = require("spec.support.proxy")
local outbox = require("outbox")
local support = require("spec.support")

local function refusal(url)
  local box, message, code = outbox.open(url, { spool_dir = support.scratch_dir() })
  assert.is_nil(box, url)
  return message, code
end

local function assert_stores(place)
  local box = place:open()
  local id = box:emit("t", "entry", 1, {})
  assert(box:flush())
  assert.equal("pending", box:get(id).status)
  assert(box:close())
end

local function kill_other_sessions(place)
  local others = "SELECT id FROM information_schema.processlist"
    .. " WHERE db = DATABASE() AND id <> CONNECTION_ID()"
  for _, row in ipairs(place.sql(others)) do
    pcall(place.sql, "KILL " .. row.id) -- it may have ended by itself
  end
  support.wait_for("the sessions to end", function()
    return #place.sql(others) == 0
  end)
end

-- Before and after, it prints whether SIGPIPE is ignored, caught, blocked or pending.
local KEEPS_SIGNALS = [[
  local function print_signals()
    local status, bit = assert(io.open("/proc/self/status")):read("a"), 1 << 12
    for _, set in ipairs({ "SigIgn", "SigCgt", "SigBlk", "SigPnd" }) do
      io.write(set, " ", tonumber(status:match(set .. ":%s*(%x+)"), 16) & bit, " ")
    end
    print()
  end
  print_signals()
  local box = open({ flush_ms = 3600000, flush_events = 1 << 30 })
  print("ready")
  repeat uv.sleep(5) until uv.fs_stat(dir .. "/go")
  box:emit("t", "entry", 1, ("x"):rep(3 << 20))
  assert(box:flush())
  assert(box:close())
  print_signals()
]]

mariadb.describe("a URL", function()
  it("may say mysql://, and localhost with a port", function()
    local place = mariadb.place()
    assert_stores(place:at((place.url:gsub("^mariadb", "mysql"))))
    assert_stores(place:at((place.url:gsub("127%.0%.0%.1", "localhost"))))
  end)

  it("is refused with what is wrong in it", function()
    local url = mariadb.place().url
    for wrong, problem in pairs({
      [url:match("^.*/")] = "it names no database",
      [url .. "?sslmode=require"] = "unknown parameter",
      [url .. "?ssl=maybe"] = "it takes ssl=true",
      [url .. "?ssl_ca="] = "a parameter has no value",
      [url .. "?timeout=0"] = "timeout must be 1 to 86400 seconds",
      [url .. "%00x"] = "it holds a NUL",
      [url:gsub(":%d+/", ":99999/")] = "Port number",
    }) do
      local message, code = refusal(wrong)
      assert.matches(problem, message, 1, true)
      assert.equal("invalid", code)
    end
  end)
end)

mariadb.describe("a lock that another holds", function()
  local function hold_head(place)
    local holder = place.connect()
    holder("BEGIN")
    holder("SELECT * FROM svelty_outbox_head FOR UPDATE")
    return holder
  end

  for _, wait_ms in ipairs({ 0, 100 }) do
    it(("is busy after a wait_ms of %d, with the buffer whole"):format(wait_ms), function()
      local place = mariadb.place()
      local box = place:open({ wait_ms = wait_ms, flush_ms = 3600000 })
      local holder = hold_head(place)
      support.emit_many(box, 3)
      assert.equal("busy", select(3, box:flush()))
      assert.equal(3, box:pending_count())
      holder("ROLLBACK")
      support.wait_for("a flush", function()
        return box:flush()
      end)
      assert.equal(3, #place:view())
    end)
  end

  it("is waited for longer than the server may stay silent", function()
    local place = mariadb.place()
    assert(place:open():close())
    local holder = hold_head(place)
    local producer = place:at(place.url .. "?timeout=2"):start([[
      local box <close> = open({ wait_ms = 60000, flush_ms = 3600000 })
      box:emit("t", "entry", 1, {})
      print("ready")
      assert(box:flush())
    ]])
    producer:await_output("ready")
    support.sleep(4500)
    holder("ROLLBACK")
    producer:succeed()
    assert.equal(1, #place:view())
  end)

  it("on the end of the log does not hold cleanup up", function()
    local place = mariadb.place()
    local box = place:open()
    support.collect(box, "all", "*")
    support.emit_many(box, 100)
    support.drain(box)
    hold_head(place)("INSERT INTO svelty_outbox_events (position) VALUES (101)")
    assert.equal(100, box:cleanup(math.maxinteger))
  end)

  it("is freed by the server when its holder stalls", function()
    local place = mariadb.place()
    local box = place:open({ wait_ms = 60000, flush_ms = 3600000 })
    local holder = hold_head(place)
    local stalled = place:start([[
      local box = open({ wait_ms = 60000, flush_ms = 3600000 })
      box:emit("t", "entry", 1, {})
      assert(box:flush())
    ]])
    support.wait_for("it to ask for the lock", function()
      return #place.sql(
        "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE()"
          .. " AND id <> CONNECTION_ID() AND info LIKE '%FOR UPDATE%'"
      ) > 0
    end)
    stalled:signal("sigstop")
    holder("ROLLBACK")
    box:emit("t", "entry", 2, {})
    assert(box:flush())
    stalled:signal("sigcont")
    stalled:succeed()
    assert.equal(2, #place:view())
  end)
end)

local function connection_specs(new_place)
  it("gives up on a server that has gone silent, and goes on afterwards", function()
    local place = new_place()
    local proxy = new_proxy(place)
    local separator = place.url:find("?") and "&" or "?"
    local url = proxy.place.url .. separator .. "timeout=2&connect_timeout=1"
    assert(place:open():close())
    local box = place:at(url):open({ flush_ms = 3600000 })
    proxy:freeze()
    assert.equal("unavailable", select(3, box:pending_count()))
    box:emit("t", "entry", 1, {})
    proxy:mend()
    support.wait_for("a flush", function()
      return box:flush()
    end)
    assert.equal(1, #place:view())
  end)

  it("leaves the host's SIGPIPE alone, and sends it none", function()
    local place = new_place()
    local host = place:start(KEEPS_SIGNALS)
    host:await_output("ready")
    kill_other_sessions(place)
    support.write_file(place.dir .. "/go", "")
    local before, after = host:succeed():match("^(.-)\nready\n(.-)\n$")
    assert.matches("SigIgn 0", before)
    assert.equal(before, after)
  end)

  it("is kept from children: a fork says nothing on it, and a program does not get it", function()
    local place = new_place()
    local host = place:start([[
      uv.os_unsetenv("LD_PRELOAD")
      local listing = "ls -l /proc/self/fd/ | grep -c socket:"
      local inherited = io.popen(listing):read("n")
      local box <close> = open()
      assert(io.popen(listing):read("n") == inherited)
      print("ready")
      repeat uv.sleep(5) until uv.fs_stat(dir .. "/go")
      local child = system.fork()
      if child == 0 then os.exit(0, true) end
      assert(system.wait(child) == 0 and box:pending_count() == 0)
      print("forked")
      uv.sleep(600000)
    ]])
    local sessions =
      "SELECT MIN(id) AS id FROM information_schema.processlist WHERE db = DATABASE()"
    host:await_output("ready")
    local before = place.sql(sessions)
    support.write_file(place.dir .. "/go", "")
    host:await_output("forked")
    assert.same(before, place.sql(sessions))
  end)
end

mariadb.describe("a connection", function()
  connection_specs(mariadb.place)

  it("is made again when the server stops being read-only", function()
    local place = mariadb.place()
    local user = place.database:sub(-30)
    place.sql(("GRANT ALL ON * TO `%s` IDENTIFIED BY 'x'"):format(user))
    support.defer(function()
      place.sql(("DROP USER `%s`"):format(user))
    end)
    local box = place:at((place.url:gsub("//.-@", "//" .. user .. ":x@"))):open()
    mariadb.set_global("read_only", 1)
    box:emit("t", "entry", 1, {})
    local _, message, code = box:flush()
    assert.equal("unavailable", code)
    assert.matches("read-only", message, 1, true)
    place.sql("SET GLOBAL read_only = 0")
    assert(box:flush())
    assert.equal(1, #place:view())
  end)

  it("fails rather than go without the TLS that was asked for", function()
    assert.matches("SSL is required", (refusal(mariadb.place().url .. "?ssl=true")))
  end)
end)

mariadb.describe("a connection with TLS", function()
  local dir, server

  local function control(verb)
    return support.run(("OUTBOX_SERVERS_DIR=%s bin/server-mariadb %s"):format(dir, verb))
  end

  local function certify(name, signing)
    local command = "cd %s; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
      .. " -days 2 -subj /CN=%s -keyout %s.key -out %s.pem %s"
    support.run(command:format(dir, name, name, name, signing or ""))
  end

  -- A server of its own, whose certificate names 127.0.0.1 alone.
  lazy_setup(function()
    dir = support.run("mktemp -d"):match("[^\n]+")
    certify("authority")
    certify("stranger")
    local signed = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE"
    certify("server", signed .. " -addext subjectAltName=IP:127.0.0.1")
    certify("client", signed)
    server = control("up"):match("OUTBOX_TEST_MARIADB=(%S+)")
    local options =
      "[mariadbd]\nssl_ca=DIR/authority.pem\nssl_cert=DIR/server.pem\nssl_key=DIR/server.key\n"
    support.write_file(dir .. "/mariadb/options", (options:gsub("DIR", dir)))
    control("restart")
  end)

  lazy_teardown(function()
    control("down")
    support.run("rm -rf " .. dir)
  end)

  -- Its URL is that of a user who may connect only with TLS.
  local function new_place(requirement)
    support.setenv("OUTBOX_TEST_MARIADB", server)
    local plain = mariadb.place()
    plain.sql("CREATE OR REPLACE USER careful IDENTIFIED BY 'x' REQUIRE " .. (requirement or "SSL"))
    plain.sql("GRANT ALL ON * TO careful")
    local url = plain.url:gsub("//.-@", "//careful:x@")
    local place = plain:at(url .. "?ssl_ca=" .. dir .. "/authority.pem")
    function place.view()
      return plain:view()
    end
    return place, url
  end

  connection_specs(new_place)

  it("is verified against the authority and the host's name", function()
    local place, url = new_place()
    assert_stores(place)
    assert.matches("Access denied", (refusal(url)))
    assert.matches("TLS/SSL error", (refusal(url .. "?ssl=true")))
    assert.matches("TLS/SSL error", (refusal(url .. "?ssl_ca=" .. dir .. "/stranger.pem")))
    assert.matches("TLS/SSL error", (refusal((place.url:gsub("127%.0%.0%.1", "localhost")))))
  end)

  it("presents a client's certificate", function()
    local place = new_place("SUBJECT '/CN=client'")
    assert.matches("Access denied", (refusal(place.url)))
    local files = ("&ssl_cert=%s/client.pem&ssl_key=%s/client.key"):format(dir, dir)
    assert_stores(place:at(place.url .. files))
  end)

  it("is not needed through the server's socket", function()
    local place, url = new_place("NONE")
    local socket = (dir .. "/mariadb/socket"):gsub("/", "%%2F")
    assert_stores(place:at(url:gsub("127%.0%.0%.1:%d+", "localhost") .. "?socket=" .. socket))
  end)
end)
