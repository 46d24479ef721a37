local browser = require("spec.ops.browser")
local lighttpd = require("spec.hosts.lighttpd")
local outbox = require("outbox")
local support = require("spec.support")

if not support.is_installed("chromedriver") then
  return
end

describe("the dashboard under lighttpd, in Chromium #uninstrumented", function()
  local MARKUP = "<script>document.title = 'ran'</script>"

  -- Three entries, posted to the site. "mail" has given up on them all.
  local function start_site()
    local site = lighttpd.start()
    local origin = "127.0.0.1:" .. site.port
    local function curl(arguments)
      return (support.shell("curl --silent --noproxy '*' " .. arguments))
    end
    for _ = 1, 3 do
      local entry = support.quote(outbox.encode({ title = MARKUP }))
      assert.matches('"event"', curl(("--json %s http://%s/entries/posts"):format(entry, origin)))
    end
    assert.matches("401 Unauthorized", curl(("--include http://%s/admin/outbox"):format(origin)))
    local box = assert(outbox.open(site.url, { log = function() end }))
    support.defer(function()
      box:close()
    end)
    support.collect(box, "mail", "*", { retry = { attempts = 1 } }, function(event)
      error("cannot send " .. event.payload.data.title)
    end)
    assert.equal(3, support.drain(box).failed)
    return box, ("http://%s:%s@%s/admin/outbox"):format(site.user, site.password, origin)
  end

  local function control(label)
    return ("(//main//*[contains(@class, 'button')][normalize-space() = '%s'])[1]"):format(label)
  end

  it("is searched and mended by clicks, and is light or dark", function()
    local box, url = start_site()
    local page = browser.start()
    local function mail()
      return box:stats().subscriptions[1]
    end
    page:visit(url)
    assert.matches("failing", page:text("//*[@id='subscriptions']"))
    assert.is_true(page:evaluate("document.querySelector('path.failed').getBBox().height > 0"))

    page:follow(control("Pause"))
    assert.is_true(mail().paused)
    page:follow(control("Resume"))
    assert.equal("The subscription is resumed.", page:text("//*[@role='status']"))

    page:follow("//nav/a[.='Events']")
    page:type("//main//input[@name='q']", "2")
    page:follow(control("Search"))
    assert.equal(1, page:evaluate("document.querySelectorAll('tbody tr').length"))
    page:follow("//tbody//a")
    assert.matches(MARKUP .. "\nstack traceback", page:text("//details/pre"), 1, true)
    assert.equal(0, page:evaluate("document.scripts.length"))
    page:follow(control("Retry"))
    assert.same({ 1, 2 }, { mail().pending, mail().failed })

    page:follow("//nav/a[.='Dead letters']")
    page:follow(control("Discard all that match"))
    assert.same({ "Discard 2 dead letters?", 2 }, { page:text("//h1"), mail().failed })
    page:follow(control("Discard"))
    assert.same({ "No dead letters.", 0 }, { page:text("//*[@id='dead']"), mail().failed })

    page:follow("//nav/a[.='Overview']")
    assert.equal(0, page:evaluate("performance.getEntriesByType('resource').length"))
    local function brightness(scheme)
      local features = { { name = "prefers-color-scheme", value = scheme } }
      page:devtools("Emulation.setEmulatedMedia", { features = features })
      return tonumber(page:evaluate("getComputedStyle(document.body).backgroundColor"):match("%d+"))
    end
    assert.is_true(brightness("light") > 200 and brightness("dark") < 50)
    page:call("POST", "/window/rect", { width = 500, height = 800 })
    assert.is_true(page:evaluate("document.documentElement.scrollWidth <= innerWidth"))
  end)
end)
