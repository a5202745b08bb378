export { seededRandom } from "../../../coordinator/models/generated/random.js";
