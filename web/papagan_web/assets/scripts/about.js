// The About tab, which follows the picked model.
import { server, watchServer } from "./server.js";

export function start(panel) {
  watchServer(() => {
    panel.querySelector(".about").innerHTML = server.model?.about ?? server.html;
  });
}
