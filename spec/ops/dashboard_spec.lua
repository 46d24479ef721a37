local command = require("spec.ops.command")
local outbox = require("outbox")
local support = require("spec.support")

local TOKEN = ("ab"):rep(16)

local function everyone()
  return true
end

local function get(dashboard, query)
  return dashboard({ method = "GET", query = query })
end

local function post(dashboard, query, headers, body)
  headers = headers or {}
  headers.Cookie = headers.Cookie or ("session=1; outbox_csrf=" .. TOKEN)
  return dashboard({
    method = "POST",
    query = query,
    headers = headers,
    body = body or "csrf=" .. TOKEN,
  })
end

local function with_dashboard(place, authorize)
  local box, ids = command.with_dead_letters(place or support.place())
  return outbox.dashboard(box, { authorize = authorize or everyone }), box, ids
end

local function event_ids(body)
  local ids = {}
  for id in body:gmatch('href="%?id=([%x-]+)&amp;page=event"') do
    ids[#ids + 1] = id
  end
  return ids
end

support.on_each_store("the dashboard", function(new_place)
  it("shows the overview, events, their attempts, and dead letters", function()
    local dashboard, _, ids = with_dashboard(new_place())
    local overview = get(dashboard).body
    local totals = { 0, 0 }
    for delivered, failed in overview:gmatch("UTC: (%d+) delivered, (%d+) failed") do
      totals = { totals[1] + delivered, totals[2] + failed }
    end
    assert.same({ 6, 2 }, totals)
    assert.matches('"badge failing".*Latest failures.*mailbox is full', overview)
    assert.same({ ids[4], ids[2] }, event_ids(get(dashboard, "page=dead").body))
    for query, expected in pairs({
      [""] = { ids[4], ids[3], ids[2], ids[1] },
      ["&status=delivered&type=entry%3A*&tenant="] = { ids[3], ids[1] },
      ["&q=3"] = { ids[3] },
      ["&q=+" .. ids[2]:upper()] = { ids[2] },
      ["&since=2999-01-01T00%3A00"] = {},
    }) do
      assert.same(expected, event_ids(get(dashboard, "page=events" .. query).body), query)
    end
    assert.matches(
      "Attempt 1.*mailbox is full.*stack traceback",
      get(dashboard, "page=event&id=" .. ids[2]).body
    )
  end)

  it("retries, discards, pauses and resumes", function()
    local dashboard, box, ids = with_dashboard(new_place())
    local response = post(dashboard, "action=retry&back=%3Fpage%3Ddead&id=" .. ids[2])
    assert.same(
      { 303, "?count=1&done=retry&page=dead" },
      { response.status, response.headers.Location }
    )
    assert.matches("Retried 1 dead letter.", get(dashboard, response.headers.Location:sub(2)).body)
    assert.matches(
      "Discard 1 dead letter?",
      get(dashboard, "page=confirm&ask=discard").body,
      1,
      true
    )
    assert.equal(400, post(dashboard, "action=discard&id=").status)
    assert.equal(303, post(dashboard, "action=discard&all=1").status)
    assert.same({ "pending", "delivered" }, { box:get(ids[2]).status, box:get(ids[4]).status })
    post(dashboard, "action=pause&subscription=mail")
    assert.is_true(box:stats().subscriptions[2].paused)
    post(dashboard, "action=resume&subscription=mail")
    assert.is_false(box:stats().subscriptions[2].paused)
  end)
end)

describe("the dashboard", function()
  it("cannot be built without authorize, and shows nothing to whom that refuses", function()
    local dashboard, box = with_dashboard(nil, function() end)
    assert.error_matches(function()
      outbox.dashboard(box, { title = "x" })
    end, "authorize is required")
    local response = get(dashboard)
    assert.equal(403, response.status)
    assert.is_nil(response.body:find("mail"))
    assert.equal(403, post(dashboard, "action=discard&all=1").status)
    assert.equal(2, box:stats().failed)
  end)

  it("gives one who may only look no buttons, and no changes", function()
    local dashboard, box = with_dashboard(nil, function(_, permission)
      return permission == "view"
    end)
    local response = get(dashboard)
    assert.same({ 200 }, { response.status, (response.body:find('method="post"')) })
    assert.equal(403, post(dashboard, "action=retry&all=1").status)
    assert.equal(2, box:stats().failed)
  end)

  it("changes nothing for a request that is not its own form's", function()
    local dashboard, box = with_dashboard()
    local query = "action=discard&all=1"
    for index, case in ipairs({
      { {}, "" },
      { {}, "csrf=" .. ("cd"):rep(16) },
      { { Cookie = "" }, "" },
      { { Cookie = "outbox_csrf=" }, "csrf=" },
      { { Cookie = "not_outbox_csrf=" .. TOKEN } },
      { { ["Sec-Fetch-Site"] = "cross-site" } },
      { { ["Sec-Fetch-Site"] = "same-site" } },
      { { Origin = "https://other.example", Host = "admin.example" } },
      { { Origin = "null" } },
    }) do
      assert.equal(403, post(dashboard, query, case[1], case[2]).status, index)
    end
    get(dashboard, query .. "&csrf=" .. TOKEN)
    assert.equal(405, dashboard({ method = "PUT", query = query }).status)
    assert.equal(2, box:stats().failed)

    local own = { origin = "http://admin.example:81", host = "admin.example:81" }
    local response = post(dashboard, query .. "&back=//other.example/%0D%0AX:+1", own)
    assert.equal("?count=2&done=discard", response.headers.Location)
  end)

  it("gives each browser a token of its own, once", function()
    local dashboard = with_dashboard()
    local first = get(dashboard)
    local cookie, token = first.headers["Set-Cookie"]:match("^(outbox_csrf=(%x+));.*HttpOnly")
    assert.matches(('name="csrf" value="%s"'):format(token), first.body)
    assert.is_nil(get(dashboard).body:find(token))
    assert.is_nil(
      dashboard({ method = "GET", headers = { cookie = cookie } }).headers["Set-Cookie"]
    )
  end)

  it("escapes every value of a template, but for other templates' results", function()
    local compile = require("outbox.dashboard.html").compile
    local inner = compile("<i>$(text)</i>", "inner")({ text = "<&>" })
    local values = { text = [["'<x>]], inner = inner, forged = { source = "<x>" } }
    local page = compile("$(text) $(inner) $(forged)", "outer")(values).source
    assert.matches("^&quot;&apos;&lt;x&gt; <i>&lt;&amp;&gt;</i> table: ", page)
  end)

  it("keeps users' text as text on every page, and loads nothing", function()
    local place, evil = support.place(), [["'><img src=x>]]
    local box = place:open()
    support.collect(box, evil, evil, { tenant = evil }, function()
      error(outbox.permanent(evil))
    end)
    local id = box:emit(evil, evil, evil, { [evil] = evil }, evil)
    support.drain(box)
    local dashboard = outbox.dashboard(box, { authorize = everyone, title = evil })
    local quoted = require("pl.url").quote(evil, true)
    local bodies = { command.output(place, "report", "--title", evil) }
    for _, query in ipairs({
      "",
      "subscription=@",
      "subscription=no@",
      "page=events&q=@&type=@&tenant=@&status=@&cursor=@",
      "page=events&since=@",
      "page=dead&subscription=@&done=@&count=@",
      "page=event&id=" .. id,
      "page=confirm&ask=retry&type=@&back=@",
    }) do
      bodies[#bodies + 1] = get(dashboard, (query:gsub("@", { ["@"] = quoted }))).body
    end
    for index, body in ipairs(bodies) do
      assert(select(2, body:gsub("&apos;&gt;&lt;img src=x&gt;", "")) > 2, "page " .. index)
      assert.is_nil(
        body:find("<img") or body:find("<script") or body:find("//") or body:find("url%(")
      )
    end
  end)

  it("pages through events", function()
    local dashboard, box = with_dashboard()
    support.emit_many(box, 56)
    assert(box:flush())
    local first = get(dashboard, "page=events&type=entry%3Acreate").body
    local second = get(dashboard, (first:match('rel="next" href="%?(.-)"'):gsub("&amp;", "&"))).body
    assert.same({ 50, 10 }, { #event_ids(first), #event_ids(second) })
    assert.is_nil(second:find('rel="next"'))
  end)

  it("answers a bad query with its cause", function()
    local dashboard = with_dashboard()
    for query, status in pairs({
      ["page=nothing"] = 404,
      ["page=event"] = 404,
      ["page=confirm&ask=close"] = 404,
      ["subscription=nobody"] = 404,
      ["page=events&type=a*b"] = 400,
      ["page=events&q=%00%ff"] = 400,
      ["page=events&cursor=99999999999999999999&%=%&&="] = 200,
      ["range=24h"] = 200,
      ["range=never"] = 200,
    }) do
      assert.equal(status, get(dashboard, query).status, query)
    end
    assert.matches("search.since must be", get(dashboard, "page=events&since=soon").body)
  end)

  it("is printed by `outbox report` as a page that stands alone", function()
    local place = support.place()
    local _, ids = command.with_dead_letters(place)
    local page = command.output(place, "report")
    assert.matches("^<!doctype html>.*Backlog.*Throughput.*Latest failures.*mailbox is full", page)
    assert.is_nil(page:find("<form") or page:find("<a "))
    local facts = command.json(place, "report", "--range", "6h")
    assert.same({ 360, 2 }, { #facts.history, #facts.failures })
    assert.matches(ids[2], page, 1, true)
  end)
end)

describe("the dashboard, under an authorize that yields", function()
  it("gives each of two interleaved requests its own page", function()
    local dashboard = with_dashboard(nil, function()
      return coroutine.isyieldable() and coroutine.yield() or true
    end)
    local function request_of(token)
      return { method = "GET", query = "page=dead", headers = { Cookie = "outbox_csrf=" .. token } }
    end
    local requests, responses = { request_of(TOKEN), request_of(("cd"):rep(16)) }, {}
    local visits = { coroutine.wrap(dashboard), coroutine.wrap(dashboard) }
    repeat
      responses[1], responses[2] = visits[1](requests[1]), visits[2](requests[2])
    until responses[1]
    for index, token in ipairs({ TOKEN, ("cd"):rep(16) }) do
      local tokens = {}
      for found in responses[index].body:gmatch('name="csrf" value="(%x+)"') do
        tokens[found] = true
      end
      assert.same({ [token] = true }, tokens)
    end
  end)
end)

describe("the dashboard's search form", function()
  it("keeps every filter that led to it", function()
    local body = get(with_dashboard(), "page=events&aggregate_type=user&before=2999-01-01").body
    assert.matches('name="aggregate_type" value="user".*name="before" value="2999%-01%-01"', body)
  end)
end)
