import "./controls.js";
import "./forms.js";
import "./keys.js";
import "./list.js";
