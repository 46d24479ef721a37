local helpers = require("spec.postgres.helpers")
local support = require("spec.support")

helpers.describe("the intake table", function(store)
  local place, box, events

  local function open()
    place = support.place("postgres")
    box = place:open()
    events = support.collect(box, "all", "*")
  end

  local function delivered()
    support.drain(box)
    return support.pluck(events)
  end

  local function psql(...)
    local command = "env -u LD_PRELOAD psql -X " .. support.quote(place.url)
    for _, sql in ipairs({ ... }) do
      command = command .. " -c " .. support.quote(sql)
    end
    return support.run(command)
  end

  it("gives up a row that commits late, and none that rolls back", function()
    open()
    local late, undone = store.connect(place.url), store.connect(place.url)
    assert(late:execute("BEGIN;" .. helpers.insert(1)))
    assert(undone:execute("BEGIN;" .. helpers.insert(2)))
    store.query(place.url, helpers.insert(3))
    assert.same({ 3 }, delivered())
    assert(late:execute("COMMIT"))
    assert(undone:execute("ROLLBACK"))
    assert.same({ 3, 1 }, delivered())
  end)

  it("orders rows by their inserts, not by when their transactions began", function()
    open()
    local older = store.connect(place.url)
    assert(older:execute("BEGIN; CREATE TABLE entries ()"))
    store.query(place.url, helpers.insert(1))
    assert(older:execute(helpers.insert(2) .. "; COMMIT"))
    assert.same({ 1, 2 }, delivered())
  end)

  it("keeps the order of many rows in one statement, over several pages", function()
    open()
    local rows = "SELECT 't', 'entry', '1', json_build_object('n', n) FROM generate_series(%s) n"
    store.query(place.url, helpers.INSERT .. rows:format("1, 5000"))
    local columns, path = helpers.INSERT:match("INTO (.*)"), place.dir .. "/rows"
    psql(("\\copy (%s) TO %s"):format(rows:format("5001, 10000"), path))
    psql(("\\copy %s FROM %s"):format(columns, path))
    assert.equal(10000, box:pending_count())
    assert.same(support.range(1, 10000), delivered())
    assert.equal(0, helpers.value(place, "SELECT count(*) FROM svelty_outbox_intake"))
  end)

  it("takes in payloads that fill more than a page together", function()
    open()
    local payload = "json_build_object('n', n, 'text', repeat('x', 3000000))"
    local rows = " SELECT 't', 'entry', '1', %s FROM generate_series(1, 5) n"
    store.query(place.url, helpers.INSERT .. rows:format(payload))
    assert.equal(5, box:pending_count())
    assert.same(support.range(1, 5), delivered())
  end)

  it("takes NULL for a column's default", function()
    open()
    local insert = "INSERT INTO svelty_outbox_intake"
      .. " VALUES (NULL, NULL, 't', 'entry', 1, '{\"n\": 1}', NULL, NULL);"
    store.query(place.url, insert:rep(2))
    assert.same({ 1, 1 }, delivered())
    assert.equal("default", events[1].tenant)
    assert.near(os.time() * 1000, events[1].created_at, 600000)
  end)

  it("leaves the host's last insert id", function()
    open()
    local sql = "CREATE SEQUENCE ids START 42; SELECT nextval('ids'); %s; SELECT lastval()"
    assert.equal(42, helpers.value(place, sql:format(helpers.insert(1))))
  end)

  it("fails no serializable host, and needs no privilege but INSERT", function()
    helpers.own_server()
    open()
    store.query(place.url, "CREATE ROLE host; GRANT INSERT ON svelty_outbox_intake TO host")
    local hosts = { store.connect(place.url), store.connect(place.url) }
    for n, host in ipairs(hosts) do
      assert(host:execute("SET ROLE host; SET default_transaction_isolation = serializable"))
      assert(host:execute("BEGIN;" .. helpers.insert(n)))
    end
    for _, host in ipairs(hosts) do
      assert(host:execute("COMMIT"))
    end
    assert.same({ 1, 2 }, delivered())
  end)

  it("lets a host commit in two phases", function()
    helpers.own_server()
    open()
    store.query(place.url, "ALTER SYSTEM SET max_prepared_transactions = 1")
    store.restart(place)
    psql("BEGIN", helpers.insert(1), "PREPARE TRANSACTION 'one'")
    assert.same({}, delivered())
    psql("COMMIT PREPARED 'one'")
    assert.same({ 1 }, delivered())
  end)

  it("notifies at a commit, even while another host's transaction is open", function()
    open()
    assert(store.connect(place.url):execute("BEGIN;" .. helpers.insert(1)))
    local output = psql("LISTEN svelty_outbox", helpers.insert(2), helpers.insert(3))
    assert.equal(
      2,
      select(2, output:gsub('notification "svelty_outbox" with payload "public"', ""))
    )
  end)
end)
