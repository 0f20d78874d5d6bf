// Arranges the cameras so that each is as large as the window allows.

import { byId } from "./dom.js";

const GAP = 8; // As the gap of #cameras in style.css.
const CAPTION_HEIGHT = 22;
const ROOM_FOR_CONTROLS = 56;
const ROOM_FOR_PLOTS = 150;
const LEAST_HEIGHT = 200;
// A further row of cameras takes room from the plots, so it must make them this much wider.
const GAIN_FOR_A_ROW = 1.1;

// Each group has `tiles` pictures side by side, of which the tallest has this ratio of height to width.
export function arrange({ groups, tiles, aspect, isEnlarged }) {
  const [grid, player] = [byId("cameras"), byId("player")];
  const top = grid.getBoundingClientRect().top + player.scrollTop;
  const below = ROOM_FOR_CONTROLS + (isEnlarged ? 0 : ROOM_FOR_PLOTS);
  const height = Math.max(player.getBoundingClientRect().bottom - top - below, LEAST_HEIGHT);
  let best = { width: 0 };
  for (let rows = 1; rows <= groups; rows++) {
    const columns = Math.ceil(groups / rows);
    const width = Math.min(
      (grid.clientWidth - GAP * (columns - 1)) / columns,
      (tiles * ((height - GAP * (rows - 1)) / rows - CAPTION_HEIGHT)) / aspect,
    );
    if (width > best.width * GAIN_FOR_A_ROW) best = { width, columns };
  }
  if (best.width) grid.style.gridTemplateColumns = `repeat(${best.columns}, minmax(0, ${Math.floor(best.width)}px))`;
}
